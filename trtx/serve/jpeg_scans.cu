// Follows a baseline JPEG's Huffman codes, and says whether they describe exactly the picture's blocks.
//
// A block of threads takes one scan, and each thread a part of it. Where a part's first code starts is known
// only once the part before has been followed. But a decoder that starts at a wrong bit soon falls into step,
// so every thread guesses, and goes again whenever its neighbour's end changes. A few rounds settle them all.

constexpr int THREADS = 512, MIN_PART = 256;  // a part is in bytes
constexpr int QUICK_BITS = 11;                // codes up to this length are looked up at once

struct Scan {
    unsigned file;                  // where the file starts among the bytes; the next offsets are within it
    unsigned start, end;            // of the codes
    unsigned blocks;                // of 8x8 samples, in the whole picture
    unsigned tables[6];             // each component's DC and AC table: 16 counts, and then the symbols
    unsigned period;                // how many blocks make one round of the components
    unsigned char components[12];   // of those blocks
};

struct Call {
    const Scan* scans;
    const unsigned char* bytes;
    unsigned* verdicts;  // 1 for a whole scan
};

// What a part held. `exit` is how many bits its last code takes of the next, then the block and the coefficient.
struct Part {
    unsigned exit, blocks;
    bool is_faulty;
};

// Returns 256 times the length of the code that these 16 bits start with, plus its symbol; or 0 for no code.
__device__ unsigned look_up(const unsigned char* table, unsigned bits, int longest) {
    unsigned first = 0, index = 16;
    for (int length = 1; length <= longest; ++length) {
        const unsigned count = table[length - 1], offset = (bits >> (16 - length)) - first;
        if (offset < count) return length << 8 | table[index + offset];
        index += count;
        first = (first + count) << 1;
    }
    return 0;
}

// Follows the codes that start in the `left` bits from `at`. A byte of 0xFF is followed by a zero that is no data.
__device__ Part follow(const Scan& scan, const unsigned char* file, const unsigned short* quick, unsigned at,
                       int left, unsigned entry, bool is_last) {
    unsigned long long window = 0;
    int held = 0;
    unsigned used = entry & 255, block = entry >> 8 & 255, coefficient = entry >> 16, blocks = 0;
    bool is_faulty = false;
    for (;;) {
        window <<= used;
        held -= int(used), left -= int(used);
        if (left <= 0) break;
        for (; held < 32; held += 8) {
            const unsigned long long byte = at < scan.end ? file[at] : 0xFF;
            at += byte == 0xFF ? 2 : 1;
            if (held > -8) window |= byte << (56 - held);  // what the part before has used drops off the top
        }
        if (is_last && left < 8 && window >> 56 == 0xFF) {  // ones fill the last byte
            left = 0;
            break;
        }
        const unsigned table = 2 * scan.components[block] + (coefficient > 0);
        unsigned code = quick[table << QUICK_BITS | unsigned(window >> (64 - QUICK_BITS))];
        if (!code) code = look_up(file + scan.tables[table], unsigned(window >> 48), 16);
        if (!code) is_faulty = true, code = 1 << 8;
        const unsigned zeros = code >> 4 & 15, size = code & 15;
        used = (code >> 8) + size;
        if (coefficient == 0) is_faulty |= zeros > 0, coefficient = 1;
        else coefficient = size || zeros == 15 ? coefficient + zeros + 1 : 64;
        if (coefficient >= 64) {
            is_faulty |= coefficient > 64;
            coefficient = 0, ++blocks;
            block = block + 1 == scan.period ? 0 : block + 1;
        }
    }
    return {unsigned(-left) | block << 8 | coefficient << 16, blocks, is_faulty};
}

extern "C" __global__ void __launch_bounds__(THREADS) check_scans(const Call call) {
    __shared__ Scan scan;
    __shared__ unsigned short quick[6 << QUICK_BITS];
    __shared__ unsigned exits[THREADS], blocks;
    const unsigned own = threadIdx.x;
    if (own == 0) scan = call.scans[blockIdx.x], blocks = 0;
    __syncthreads();
    const unsigned char* file = call.bytes + scan.file;
    for (unsigned i = own; i < 6 << QUICK_BITS; i += THREADS)
        quick[i] = look_up(file + scan.tables[i >> QUICK_BITS], i << (16 - QUICK_BITS) & 0xFFFF, QUICK_BITS);
    __syncthreads();

    // The last part takes the remainder too, so that none is shorter than a code.
    const unsigned length = scan.end - scan.start, size = max(length / THREADS + 1, unsigned(MIN_PART));
    const unsigned parts = max(length / size, 1u);
    const bool has_part = own < parts, is_last = own == parts - 1;
    unsigned first = scan.start + own * size;
    const unsigned end = is_last ? scan.end : first + size;
    bool has_marker = false;
    int bits = 0;
    if (has_part) {
        first += own > 0 && file[first - 1] == 0xFF;
        for (unsigned at = first; at < end; ++at, bits += 8)
            if (file[at] == 0xFF) has_marker |= file[++at] != 0;
    }

    Part part = {0, 0, false};
    unsigned entry = 0;
    bool is_due = has_part;
    do {
        if (is_due) part = follow(scan, file, quick, first, bits, entry, is_last);
        exits[own] = part.exit;
        __syncthreads();
        is_due = has_part && own > 0 && exits[own - 1] != entry;
        if (is_due) entry = exits[own - 1];
    } while (__syncthreads_or(is_due));

    atomicAdd(&blocks, part.blocks);
    const bool is_faulty = __syncthreads_or(has_marker || part.is_faulty || (is_last && part.exit));
    if (own == 0) call.verdicts[blockIdx.x] = !is_faulty && blocks == scan.blocks;
}
