/* Functions of nginx that scripts call through ffi.C. They are in C because rustc hides an executable's symbols. */

#include <stddef.h>
#include <stdint.h>

unsigned char *ngx_hex_dump(unsigned char *out, const unsigned char *bytes, size_t length)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t at = 0; at < length; at++) {
        out[2 * at] = digits[bytes[at] / 16];
        out[2 * at + 1] = digits[bytes[at] % 16];
    }
    return out + 2 * length;
}

/* Gives -1 for no digits, anything but digits, or a number that does not fit. */
static intptr_t parse(const unsigned char *text, size_t length, int base)
{
    intptr_t number = length ? 0 : -1;
    for (size_t at = 0; at < length; at++) {
        int byte = text[at], letter = byte | 0x20;
        int digit = byte >= '0' && byte <= '9' ? byte - '0' : letter >= 'a' ? letter - 'a' + 10 : base;
        if (digit >= base || number > (INTPTR_MAX - digit) / base) {
            return -1;
        }
        number = number * base + digit;
    }
    return number;
}

intptr_t ngx_atoi(const unsigned char *text, size_t length)
{
    return parse(text, length, 10);
}

intptr_t ngx_hextoi(const unsigned char *text, size_t length)
{
    return parse(text, length, 16);
}
