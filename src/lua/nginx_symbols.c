/* Functions of nginx that scripts call through ffi.C. They are in C because rustc hides an executable's symbols. */

#include <stddef.h>

unsigned char *ngx_hex_dump(unsigned char *out, const unsigned char *bytes, size_t length)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t at = 0; at < length; at++) {
        out[2 * at] = digits[bytes[at] / 16];
        out[2 * at + 1] = digits[bytes[at] % 16];
    }
    return out + 2 * length;
}
