// Preloaded, it puts the wall clock of a process AHEAD_S seconds ahead. Debian's libfaketime
// would do, but it breaks the sleeps of Python 3.11. A time namespace cannot move this clock.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, now);
    if (result == 0 && clock == CLOCK_REALTIME) now->tv_sec += AHEAD_S;
    return result;
}
