/* The four functions that gcc may call even where there is no C library. */
#include <stddef.h>
#include <stdint.h>

#define REPLACEABLE __attribute__((weak))

typedef uint32_t __attribute__((may_alias)) word;

static inline void copy_forwards(uint8_t *to, const uint8_t *from, size_t count)
{
    if (((uintptr_t)to | (uintptr_t)from) % 4 == 0) {
        for (; count >= 4; count -= 4, to += 4, from += 4) *(word *)to = *(const word *)from;
    }
    while (count--) *to++ = *from++;
}

REPLACEABLE void *memcpy(void *to, const void *from, size_t count)
{
    copy_forwards(to, from, count);
    return to;
}

REPLACEABLE void *memmove(void *to, const void *from, size_t count)
{
    if ((uintptr_t)to - (uintptr_t)from >= count) {
        copy_forwards(to, from, count);
    } else {
        while (count--) ((uint8_t *)to)[count] = ((const uint8_t *)from)[count];
    }
    return to;
}

REPLACEABLE void *memset(void *to, int value, size_t count)
{
    uint8_t *next = to;
    if ((uintptr_t)next % 4 == 0) {
        for (; count >= 4; count -= 4, next += 4) *(word *)next = (uint8_t)value * 0x01010101u;
    }
    while (count--) *next++ = (uint8_t)value;
    return to;
}

REPLACEABLE int memcmp(const void *a, const void *b, size_t count)
{
    for (const uint8_t *left = a, *right = b; count--; left++, right++) {
        if (*left != *right) return *left - *right;
    }
    return 0;
}

#ifdef __arm__
/* Arm's own names for them, which clang calls. Each also comes in forms for aligned memory. */
#define ARM_ROUTINES(alignment)                                                                               \
    REPLACEABLE void __aeabi_memcpy##alignment(void *to, const void *from, size_t n) { memcpy(to, from, n); }   \
    REPLACEABLE void __aeabi_memmove##alignment(void *to, const void *from, size_t n) { memmove(to, from, n); } \
    REPLACEABLE void __aeabi_memset##alignment(void *to, size_t n, int value) { memset(to, value, n); }         \
    REPLACEABLE void __aeabi_memclr##alignment(void *to, size_t n) { memset(to, 0, n); }

ARM_ROUTINES()
ARM_ROUTINES(4)
ARM_ROUTINES(8)
#endif
