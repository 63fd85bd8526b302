// The matrices of F(TILE x TILE, KERNEL x KERNEL).

#define ALPHA (TILE + KERNEL - 1)

#if TILE == 2 && KERNEL == 3
constant float AT[TILE][ALPHA] = {
    {1, 1, 1, 0},
    {0, 1, -1, -1},
};
constant float G[ALPHA][KERNEL] = {
    {1, 0, 0},
    {0.5f, 0.5f, 0.5f},
    {0.5f, -0.5f, 0.5f},
    {0, 0, 1},
};
constant float BT[ALPHA][ALPHA] = {
    {1, 0, -1, 0},
    {0, 1, 1, 0},
    {0, -1, 1, 0},
    {0, 1, 0, -1},
};
#elif TILE == 4 && KERNEL == 3
constant float AT[TILE][ALPHA] = {
    {1, 1, 1, 1, 1, 0},
    {0, 1, -1, 2, -2, 0},
    {0, 1, 1, 4, 4, 0},
    {0, 1, -1, 8, -8, 1},
};
constant float G[ALPHA][KERNEL] = {
    {1.f / 4, 0, 0},
    {-1.f / 6, -1.f / 6, -1.f / 6},
    {-1.f / 6, 1.f / 6, -1.f / 6},
    {1.f / 24, 1.f / 12, 1.f / 6},
    {1.f / 24, -1.f / 12, 1.f / 6},
    {0, 0, 1},
};
constant float BT[ALPHA][ALPHA] = {
    {4, 0, -5, 0, 1, 0},
    {0, -4, -4, 1, 1, 0},
    {0, 4, -4, -1, 1, 0},
    {0, -2, -1, 2, 1, 0},
    {0, 2, -1, -2, 1, 0},
    {0, 4, 0, -5, 0, 1},
};
#elif TILE == 4 && KERNEL == 5
constant float AT[TILE][ALPHA] = {
    {1, 1, 1, 1, 1, 8, 8, 0},
    {0, 1, -1, 2, -2, 4, -4, 0},
    {0, 1, 1, 4, 4, 2, 2, 0},
    {0, 1, -1, 8, -8, 1, -1, 1},
};
constant float G[ALPHA][KERNEL] = {
    {1, 0, 0, 0, 0},
    {-2.f / 9, -2.f / 9, -2.f / 9, -2.f / 9, -2.f / 9},
    {-2.f / 9, 2.f / 9, -2.f / 9, 2.f / 9, -2.f / 9},
    {1.f / 90, 1.f / 45, 2.f / 45, 4.f / 45, 8.f / 45},
    {1.f / 90, -1.f / 45, 2.f / 45, -4.f / 45, 8.f / 45},
    {4.f / 45, 2.f / 45, 1.f / 45, 1.f / 90, 1.f / 180},
    {4.f / 45, -2.f / 45, 1.f / 45, -1.f / 90, 1.f / 180},
    {0, 0, 0, 0, 1},
};
constant float BT[ALPHA][ALPHA] = {
    {1, 0, -5.25f, 0, 5.25f, 0, -1, 0},
    {0, 1, 1, -4.25f, -4.25f, 1, 1, 0},
    {0, -1, 1, 4.25f, -4.25f, -1, 1, 0},
    {0, 0.5f, 0.25f, -2.5f, -1.25f, 2, 1, 0},
    {0, -0.5f, 0.25f, 2.5f, -1.25f, -2, 1, 0},
    {0, 2, 4, -2.5f, -5, 0.5f, 1, 0},
    {0, -2, 4, 2.5f, -5, -0.5f, 1, 0},
    {0, -1, 0, 5.25f, 0, -5.25f, 0, 1},
};
#endif

// Defines `name(from, to, stride)`: to[i * stride] is row i of the matrix times `from`. Once unrolled,
// the zeros and ones cost nothing; the sum starts at -0, the only value whose addition can be dropped.
#define DEFINE_TRANSFORM(name, matrix, rows, columns)                           \
    INLINE void name(const Channels *from, Channels *to, const int stride) {    \
        _Pragma("unroll") for (int i = 0; i < rows; i++) {                      \
            Channels sum = -0.f;                                                \
            _Pragma("unroll") for (int j = 0; j < columns; j++)                 \
                if (matrix[i][j] != 0) sum = matrix[i][j] * from[j] + sum;      \
            to[i * stride] = sum;                                               \
        }                                                                       \
    }

DEFINE_TRANSFORM(apply_bt, BT, ALPHA, ALPHA)
DEFINE_TRANSFORM(apply_g, G, ALPHA, KERNEL)
DEFINE_TRANSFORM(apply_at, AT, TILE, ALPHA)
