// The GPU instructions that fused kernels use. They need compute capability 8.0, and no header.

extern __shared__ __align__(128) char shared[];

__device__ inline unsigned shared_address(int offset) { return unsigned(__cvta_generic_to_shared(shared)) + offset; }

// A 16x16 FP16 matrix, as `multiply` takes it. Lanes 0 to 15 name the rows' left halves, and the rest their right.
__device__ inline void load_matrix(unsigned (&a)[4], int offset) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(shared_address(offset)) : "memory");
}

// Adds the product of a 16x16 and a 16x8 matrix to FP32 sums, on the tensor cores.
__device__ inline void multiply(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// These are volatile, or the compiler would move a prefetch down to where its value is used.
__device__ inline void prefetch(unsigned (&a)[2], const char* from) {
    asm volatile("ld.global.nc.v2.u32 {%0,%1}, [%2];" : "=r"(a[0]), "=r"(a[1]) : "l"(from));
}

__device__ inline void prefetch(unsigned (&a)[2], unsigned (&b)[2], const char* from) {
    asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a[0]), "=r"(a[1]), "=r"(b[0]), "=r"(b[1]) : "l"(from));
}

__device__ inline void prefetch_to_l2(const char* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// Starts to fill 16 bytes of shared memory: `bytes` of them from global memory, and the rest with zeros.
__device__ inline void copy_async(int offset, const char* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(offset)), "l"(from), "r"(bytes) : "memory");
}

__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Programmatic dependent launch: a kernel starts, and fetches its weights, while the one before it still runs.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline unsigned to_halves(float low, float high) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ inline float to_float(unsigned short half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

__device__ inline unsigned add_halves(unsigned a, unsigned b) {
    asm("add.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

__device__ inline unsigned max_halves(unsigned a, unsigned b) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

__device__ inline float fast_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
