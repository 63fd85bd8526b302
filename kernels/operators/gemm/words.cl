// Loads the unpacked A on a GPU as 32-bit words of four elements, and multiplies such words. A chunk is 16 bytes.

#define ONES 0x01010101u

INLINE bool are_whole_chunks(global const uchar *from, int count) { return (size_t)from % 16 == 0 && count >= 32; }

INLINE void load_chunks(uint *words, global const uchar *from, uint flip) {
    const LANES_OF(uint, 8) loaded = {(uint8)(((global const uint4 *)from)[0], ((global const uint4 *)from)[1])};
#pragma unroll
    for (int i = 0; i < 8; i++) words[i] = loaded.each[i] ^ flip * ONES;
}

// The 32 elements from `from` on, with their `flip` bits flipped. Those after the first `count` are zero.
// `load_chunks` does the same, faster, if they `are_whole_chunks`.
INLINE void load_words(uint *words, global const uchar *from, int count, uint flip) {
    const uint skew = (size_t)from % 4;
    // Buffers are aligned, so the word around the first element lies inside. The one around the last may not.
    global const uint *aligned = (global const uint *)(from - skew);
    const int end = count > 0 ? count + skew : 0;
    uint last = 0, around[9];
#pragma unroll
    for (int i = 0; i < 3; i++)
        if (end < 36 && i < end % 4) last |= (uint)((global const uchar *)(aligned + end / 4))[i] << 8 * i;
#pragma unroll
    for (int i = 0; i < 9; i++) around[i] = i < end / 4 ? aligned[i] : last;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const uint word = ((ulong)around[i + 1] << 32 | around[i]) >> skew * 8;
        const int elements = count - 4 * i;
        words[i] = (word ^ flip * ONES) & (elements >= 4 ? ~0u : elements > 0 ? (1u << 8 * elements) - 1 : 0);
    }
}

// Adds the products of the elements of two words. A_TYPE names the type of a's elements in NVIDIA's assembly.
INLINE uint add_products(uint sum, uint a, uint b) {
#ifdef A_TYPE
    asm("dp4a." A_TYPE "32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#elif defined(DOT_KHR)
    sum += dot_4x8packed_uu_uint(a, b);
#elif defined(DOT_ARM)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
    sum += arm_dot(as_uchar4(a), as_uchar4(b));
#else
#pragma unroll
    for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 0xFF) * (b >> bit & 0xFF);
#endif
    return sum;
}
