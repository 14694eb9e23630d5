// Three GPUs: a healthy one, one that is hot and slow, and one that reports little. A fourth has fallen off the bus.
#include <stdio.h>

#define NOT_SUPPORTED 3
#define GPU_IS_LOST 15
#define GIVE(healthy, slow) if (gpu == 2) return NOT_SUPPORTED; *out = gpu == 0 ? (healthy) : (slow); return 0;

int nvmlInit_v2(void) { return START; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *out) { *out = index; return index == 3 ? GPU_IS_LOST : 0; }
int nvmlDeviceGetUUID(long gpu, char *out, unsigned size) { snprintf(out, size, "GPU-fake-%ld", gpu); return 0; }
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
