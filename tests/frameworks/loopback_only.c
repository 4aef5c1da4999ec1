// For LD_PRELOAD: keeps a test's job off the network. PyTorch's store listens on every interface
// whatever its address, and frameworks may try to download or report something.
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef union {
  sa_family_t family;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} Address;

// An address that is too short for its family is left for the kernel to refuse.
static bool ReadInternetAddress(const struct sockaddr* given, socklen_t size, Address* address) {
  if (given == NULL || size < sizeof address->v4) return false;
  memset(address, 0, sizeof *address);
  memcpy(address, given, size < sizeof *address ? size : sizeof *address);
  return address->family == AF_INET || (address->family == AF_INET6 && size >= sizeof address->v6);
}

static bool IsLoopback(const Address* address) {
  if (address->family == AF_INET) return ntohl(address->v4.sin_addr.s_addr) >> 24 == 127;
  const struct in6_addr* host = &address->v6.sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(host) || (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == 127);
}

static int Refuse(const char* call) {
  fprintf(stderr, "loopback_only: refused to %s beyond this machine\n", call);
  errno = ENETUNREACH;
  return -1;
}

int bind(int socket, __CONST_SOCKADDR_ARG given, socklen_t size) {
  Address address;
  if (!ReadInternetAddress(given.__sockaddr__, size, &address))
    return (int)syscall(SYS_bind, socket, given.__sockaddr__, size);
  if (address.family == AF_INET && address.v4.sin_addr.s_addr == htonl(INADDR_ANY)) {
    address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  } else if (address.family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address.v6.sin6_addr)) {
    // As ::ffff:127.0.0.1, which the jobs' IPv4 clients can reach.
    address.v6.sin6_addr = (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
  }
  if (!IsLoopback(&address)) return Refuse("bind");
  return (int)syscall(SYS_bind, socket, &address,
                      address.family == AF_INET ? sizeof address.v4 : sizeof address.v6);
}

int connect(int socket, __CONST_SOCKADDR_ARG given, socklen_t size) {
  Address address;
  if (ReadInternetAddress(given.__sockaddr__, size, &address) && !IsLoopback(&address))
    return Refuse("connect");
  return (int)syscall(SYS_connect, socket, given.__sockaddr__, size);
}
