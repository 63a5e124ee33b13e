/* What a freestanding program needs besides verbs: printing, and TCP to swap keys over.
 * Calls that return an int give -1 on failure, and hermit_errno() says why. */
#ifndef HERMIT_APP_H
#define HERMIT_APP_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The error number of this thread's last failed call. The numbers are Linux's. */
int hermit_errno(void);
/* Waits for one TCP client on a port, and returns the connection. */
int hermit_tcp_accept(uint16_t port);
/* Connects to a TCP server at a numeric IPv4 address, and returns the connection. */
int hermit_tcp_connect(const char *address, uint16_t port);
/* Writes all of the data to a connection, to standard output (1) or to standard error (2). */
int hermit_write(int fd, const void *data, size_t length);
/* Reads exactly this many bytes. */
int hermit_read(int fd, void *data, size_t length);
int hermit_close(int fd);

/* Sends a small struct and receives the peer's. */
static inline int hermit_swap(int fd, const void *own, void *peer, size_t length) {
    return hermit_write(fd, own, length) ? -1 : hermit_read(fd, peer, length);
}

static inline void hermit_print_number(int fd, uint64_t value, int is_negative, unsigned base, size_t width, char fill) {
    char text[32], *const end = text + sizeof text, *start = end;
    do *--start = "0123456789abcdef"[value % base];
    while (value /= base);
    while (fill == '0' && start > text + 1 && (size_t)(end - start + is_negative) < width) *--start = '0';
    if (is_negative) *--start = '-';
    while (start > text && (size_t)(end - start) < width) *--start = ' ';
    hermit_write(fd, start, (size_t)(end - start));
}

/* A small printf: %s, %c, %p and %%, and %d, %u and %x with a width, a leading 0, and l, ll or z.
 * At any other conversion it prints the rest of the format as it stands. */
__attribute__((format(printf, 2, 3))) static inline void hermit_dprintf(int fd, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (int is_understood = 1; *format;) {
        const char *start = format;
        while (*format && (*format != '%' || !is_understood)) format++;
        hermit_write(fd, start, (size_t)(format - start));
        if (!*format) break;

        start = format++;
        const char fill = *format;
        size_t width = 0;
        int is_long = 0;
        while (*format >= '0' && *format <= '9') width = 10 * width + (size_t)(*format++ - '0');
        for (; *format == 'l' || *format == 'z'; format++) is_long = 1;
        const char conversion = *format++;
        if (conversion == 'd') {
            const int64_t value = is_long ? va_arg(arguments, long) : va_arg(arguments, int);
            hermit_print_number(fd, value < 0 ? -(uint64_t)value : (uint64_t)value, value < 0, 10, width, fill);
        } else if (conversion == 'u' || conversion == 'x') {
            const uint64_t value = is_long ? va_arg(arguments, unsigned long) : va_arg(arguments, unsigned);
            hermit_print_number(fd, value, 0, conversion == 'u' ? 10 : 16, width, fill);
        } else if (conversion == 'p') {
            hermit_write(fd, "0x", 2);
            hermit_print_number(fd, (uintptr_t)va_arg(arguments, void *), 0, 16, 0, ' ');
        } else if (conversion == 's') {
            const char *text = va_arg(arguments, const char *);
            size_t length = 0;
            while (text[length]) length++;
            hermit_write(fd, text, length);
        } else if (conversion == 'c' || conversion == '%') {
            const char letter = conversion == 'c' ? (char)va_arg(arguments, int) : '%';
            hermit_write(fd, &letter, 1);
        } else {
            format = start;
            is_understood = 0;
        }
    }
    va_end(arguments);
}

#define hermit_printf(...) hermit_dprintf(1, __VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif
