// Three GPUs: a healthy one, one that is hot, slow and shared, and one that reports little and has a MIG instance.
// A fourth has fallen off the bus.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NOT_SUPPORTED 3
#define NOT_FOUND 6
#define GPU_IS_LOST 15
#define INSTANCE 9
#define GIVE(healthy, slow) if (gpu == 2) return NOT_SUPPORTED; *out = gpu == 0 ? (healthy) : (slow); return 0;

// The healthy one gets a second process once the file that FAKE_NEIGHBOUR names exists.
static int has_neighbour(long gpu) { return gpu == 0 && getenv("FAKE_NEIGHBOUR") && access(getenv("FAKE_NEIGHBOUR"), F_OK) == 0; }

int nvmlInit_v2(void) { return START; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *out) { *out = index; return index == 3 ? GPU_IS_LOST : 0; }
int nvmlDeviceGetUUID(long gpu, char *out, unsigned size) { snprintf(out, size, gpu == INSTANCE ? "MIG-fake-%ld" : "GPU-fake-%ld", gpu); return 0; }
int nvmlDeviceGetName(long gpu, char *out, unsigned size) { snprintf(out, size, "Fake 100"); return 0; }
int nvmlDeviceGetClockInfo(long gpu, int clock, unsigned *out) { if (clock != 1) return NOT_SUPPORTED; GIVE(1980, 1110) }
int nvmlDeviceGetMaxClockInfo(long gpu, int clock, unsigned *out) { GIVE(1980, 1980) }
// Each of the two calls for the temperature serves one GPU, as each is all that some drivers have.
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned *out) { *out = 61; return gpu == 0 ? 0 : NOT_SUPPORTED; }
int nvmlDeviceGetTemperatureV(long gpu, int *out) { out[2] = 88; return gpu == 1 && out[0] == 0x100000C && out[1] == 0 ? 0 : NOT_SUPPORTED; }
int nvmlDeviceGetUtilizationRates(long gpu, unsigned *out) { out[1] = 7; GIVE(60, 100) }
// Under the name that older drivers have. The healthy one is merely idle.
int nvmlDeviceGetCurrentClocksThrottleReasons(long gpu, unsigned long long *out) { GIVE(0x1, 0x24) }
int nvmlDeviceGetMemoryInfo(long gpu, unsigned long long *out) {
	out[1] = 20ULL << 30;
	out[2] = 60ULL << 30;
	GIVE(80ULL << 30, 80ULL << 30)
}
int nvmlDeviceGetMaxMigDeviceCount(long gpu, unsigned *out) { *out = gpu == 2 ? 7 : 0; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(long gpu, unsigned index, long *out) { *out = INSTANCE; return index == 1 ? 0 : NOT_FOUND; }
int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, void *infos) { *count = gpu == 1 ? 3 : 1 + has_neighbour(gpu); return 0; }
struct sample { unsigned pid; unsigned long long time; unsigned cores, memory, encoder, decoder; };
// Of the slow GPU's three processes, one only has a context there.
int nvmlDeviceGetProcessUtilization(long gpu, struct sample *out, unsigned *count, unsigned long long since) {
	if (gpu > 1) return NOT_SUPPORTED;
	out[0] = out[1] = (struct sample){100, since + 1, 40};
	out[2] = (struct sample){101, since + 1, 0, 5};
	out[3] = (struct sample){102, since + 1, 50};
	*count = gpu == 1 || has_neighbour(gpu) ? 4 : 2;
	return 0;
}
