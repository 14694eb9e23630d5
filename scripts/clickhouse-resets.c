// A ClickHouse server drops a connection that is reset, as when its client is killed.
// chDB aborts. Preloaded, this shows it the end of the input instead, which it survives.
#include <errno.h>
#include <stddef.h>
#include <sys/socket.h>

ssize_t recv(int socket, void *buffer, size_t size, int flags) {
	ssize_t n = recvfrom(socket, buffer, size, flags, NULL, NULL);
	return n < 0 && errno == ECONNRESET ? 0 : n;
}
