// Converts a camera buffer to an engine's input tensor, and filters the engine's output by score.
// kernel_source.py prepends the constants, which are those of the CPU kernels. There are no includes, so any CUDA
// toolkit compiles it. Blocks are BLOCK_X by BLOCK_Y threads, one per pixel.

typedef unsigned char u8;
typedef unsigned short u16;

// `state` holds the minimum and maximum of the gradient, those of the third plane, then the candidate count.
// Responses are never negative, so their bit patterns compare like integers.
#define GRADIENT_RANGE 0
#define THIRD_RANGE 2
#define CANDIDATE_COUNT 4
#define LAPLACIAN_OFFSET 1024

#define PIXEL_X (int)(blockIdx.x * BLOCK_X + threadIdx.x)
#define PIXEL_Y (int)(blockIdx.y * BLOCK_Y + threadIdx.y)
#define FOR_TILE(row, column, rows, columns)                                  \
    for (int row = threadIdx.y; row < (rows); row += BLOCK_Y)                 \
        for (int column = threadIdx.x; column < (columns); column += BLOCK_X)

__device__ __forceinline__ int clamp(int value, int low, int high) { return min(max(value, low), high); }

__device__ __forceinline__ int reflect_index(int index, int length) {
    if (index >= 0 && index < length) return index;
    if (length == 1) return 0;
    index = abs(index) % (2 * length - 2);
    return index < length ? index : 2 * length - 2 - index;
}

// ---- Frame input. A Jetson's GPU does not cache mapped memory, so only this kernel reads it. ----

// Writes one plane of full-range luma, or three of red, green and blue, for a region of the frame.
extern "C" __global__ void read_frame(const u8* frame, int format, int stride, int frame_height, int limited_range,
                                      int left, int top, int width, int height, int needs_colour, u8* planes,
                                      int* state) {
    int x = PIXEL_X, y = PIXEL_Y;
    if (x == 0 && y == 0) {
        state[GRADIENT_RANGE] = state[THIRD_RANGE] = 0x7f7fffff;
        state[GRADIENT_RANGE + 1] = state[THIRD_RANGE + 1] = state[CANDIDATE_COUNT] = 0;
    }
    if (x >= width || y >= height) return;
    int column = left + x, pixel_index = y * width + x, red, green, blue;
    const u8* row = frame + (long long)(top + y) * stride;
    if (format == FORMAT_BGR) {
        blue = row[3 * column], green = row[3 * column + 1], red = row[3 * column + 2];
        if (!needs_colour) red = (GRAY_BLUE * blue + GRAY_GREEN * green + GRAY_RED * red + 16384) >> 15;
    } else if (!needs_colour || format == FORMAT_GREY) {
        int luma = row[format == FORMAT_YUYV ? 2 * column : column];
        red = green = blue = limited_range ? clamp(((luma - 16) * 510 + 219) / 438, 0, 255) : luma;
    } else {
        bool packed = format == FORMAT_YUYV;
        const u8* chroma = packed ? row + 4 * (column / 2) + 1
                                  : frame + (long long)(frame_height + (top + y) / 2) * stride + 2 * (column / 2);
        int luma = row[packed ? 2 * column : column], u = chroma[0], v = chroma[packed ? 2 : 1];
        if (!limited_range) {
            luma = 16 + (luma * 438 + 255) / 510;
            u = (u * 448 + 8191) / 510, v = (v * 448 + 8191) / 510;
        }
        // Rec. 601 in 20-bit fixed point, as in OpenCV.
        int base = max(luma - 16, 0) * 1220542 + (1 << 19);
        red = clamp((base + 1673527 * (v - 128)) >> 20, 0, 255);
        green = clamp((base - 852492 * (v - 128) - 409993 * (u - 128)) >> 20, 0, 255);
        blue = clamp((base + 2116026 * (u - 128)) >> 20, 0, 255);
    }
    planes[pixel_index] = red;
    if (needs_colour) planes[pixel_index + width * height] = green, planes[pixel_index + 2 * width * height] = blue;
}

// ---- Resizing. `source` points at the crop's corner; the grid's z is the plane. ----

// `taps` has four numbers for each column and then each row: two source indices, and their weights out of 2048.
extern "C" __global__ void resize_bilinear(const u8* source, int pitch, int plane_size, const int* taps, int width,
                                           int height, u8* output) {
    int x = PIXEL_X, y = PIXEL_Y;
    if (x >= width || y >= height) return;
    const int *horizontal = taps + 4 * x, *vertical = taps + 4 * (width + y);
    const u8 *above = source + blockIdx.z * plane_size + vertical[0] * pitch;
    const u8 *below = above + (vertical[1] - vertical[0]) * pitch;
    int upper = above[horizontal[0]] * horizontal[2] + above[horizontal[1]] * horizontal[3];
    int lower = below[horizontal[0]] * horizontal[2] + below[horizontal[1]] * horizontal[3];
    // Truncate as OpenCV does: gradient normalisation amplifies a difference of one level to several.
    output[(blockIdx.z * height + y) * width + x] =
        (((vertical[2] * (upper >> 4)) >> 16) + ((vertical[3] * (lower >> 4)) >> 16) + 2) >> 2;
}

extern "C" __global__ void resize_area(const u8* source, int pitch, int plane_size, int source_width, int source_height,
                                       int width, int height, u8* output) {
    int x = PIXEL_X, y = PIXEL_Y;
    if (x >= width || y >= height) return;
    // Lengths are in 1/width and 1/height of a source pixel, which makes every overlap an integer.
    float total = 0;
    for (int row = y * source_height / height; row * height < (y + 1) * source_height; row++) {
        int sum = 0;
        for (int column = x * source_width / width; column * width < (x + 1) * source_width; column++)
            sum += source[blockIdx.z * plane_size + row * pitch + column] *
                   (min((column + 1) * width, (x + 1) * source_width) - max(column * width, x * source_width));
        total += (float)sum * (min((row + 1) * height, (y + 1) * source_height) - max(row * height, y * source_height));
    }
    output[(blockIdx.z * height + y) * width + x] = (int)rintf(total / ((float)source_width * source_height));
}

// ---- Filters. Each block loads its tile of gray once, with the margin that its filter needs. ----

template <int MARGIN> struct Tile {
    u8 pixels[BLOCK_Y + 2 * MARGIN][BLOCK_X + 2 * MARGIN];

    __device__ void load_pixels(const u8* gray, int width, int height, bool replicate_border) {
        FOR_TILE(row, column, BLOCK_Y + 2 * MARGIN, BLOCK_X + 2 * MARGIN) {
            int x = blockIdx.x * BLOCK_X + column - MARGIN, y = blockIdx.y * BLOCK_Y + row - MARGIN;
            pixels[row][column] = replicate_border ? gray[clamp(y, 0, height - 1) * width + clamp(x, 0, width - 1)]
                                              : gray[reflect_index(y, height) * width + reflect_index(x, width)];
        }
        __syncthreads();
    }

    // Coordinates are relative to the block's top left pixel.
    __device__ int get_pixel(int x, int y) const { return pixels[y + MARGIN][x + MARGIN]; }

    __device__ void compute_sobel(int x, int y, int& dx, int& dy) const {
        int diagonal = get_pixel(x + 1, y + 1) - get_pixel(x - 1, y - 1);
        int antidiagonal = get_pixel(x + 1, y - 1) - get_pixel(x - 1, y + 1);
        dx = diagonal + antidiagonal + 2 * (get_pixel(x + 1, y) - get_pixel(x - 1, y));
        dy = diagonal - antidiagonal + 2 * (get_pixel(x, y + 1) - get_pixel(x, y - 1));
    }
};

// Updates the ranges in `state`. Every thread of the block must call it. The block is reduced in shared memory first,
// to minimise global atomics.
__device__ void update_ranges(int* state, bool inside, float gradient, float third) {
    __shared__ int ranges[4];
    int thread = threadIdx.y * BLOCK_X + threadIdx.x;
    if (thread < 4) ranges[thread] = thread % 2 ? 0 : 0x7f7fffff;
    __syncthreads();
    if (inside) {
        atomicMin(&ranges[GRADIENT_RANGE], __float_as_int(gradient));
        atomicMax(&ranges[GRADIENT_RANGE + 1], __float_as_int(gradient));
        atomicMin(&ranges[THIRD_RANGE], __float_as_int(third));
        atomicMax(&ranges[THIRD_RANGE + 1], __float_as_int(third));
    }
    __syncthreads();
    if (thread < 4) thread % 2 ? atomicMax(&state[thread], ranges[thread]) : atomicMin(&state[thread], ranges[thread]);
}

template <int MARGIN>
__device__ void store_responses(const Tile<MARGIN>& tile, float third, int width, int height, float* responses,
                                int* state) {
    int x = PIXEL_X, y = PIXEL_Y, dx, dy;
    tile.compute_sobel(threadIdx.x, threadIdx.y, dx, dy);
    float gradient = sqrtf((float)(dx * dx + dy * dy));
    bool inside = x < width && y < height;
    if (inside) responses[y * width + x] = gradient, responses[(height + y) * width + x] = third;
    update_ranges(state, inside, gradient, third);
}

// OpenCV's 8-bit Gaussian blur, bit-exact, over the block and EXTRA pixels around it.
template <int RADIUS, int EXTRA> struct Blur {
    u16 horizontal[BLOCK_Y + 2 * (RADIUS + EXTRA)][BLOCK_X + 2 * EXTRA];

    __device__ void filter_rows(const Tile<RADIUS + EXTRA>& tile, const int* taps) {
        FOR_TILE(row, column, BLOCK_Y + 2 * (RADIUS + EXTRA), BLOCK_X + 2 * EXTRA) {
            int x = column - EXTRA, y = row - RADIUS - EXTRA, sum = taps[0] * tile.get_pixel(x, y);
#pragma unroll
            for (int k = 1; k <= RADIUS; k++) sum += taps[k] * (tile.get_pixel(x - k, y) + tile.get_pixel(x + k, y));
            horizontal[row][column] = sum;
        }
        __syncthreads();
    }

    __device__ int get_pixel(int x, int y, const int* taps) const {
        int row = y + RADIUS + EXTRA, column = x + EXTRA, sum = taps[0] * horizontal[row][column];
#pragma unroll
        for (int k = 1; k <= RADIUS; k++) sum += taps[k] * (horizontal[row - k][column] + horizontal[row + k][column]);
        return (sum + 32768) >> 16;
    }
};

extern "C" __global__ void filter_gradient(const u8* gray, int width, int height, float* responses, int* state) {
    __shared__ Tile<1> tile;
    tile.load_pixels(gray, width, height, false);
    store_responses(tile, 0.0f, width, height, responses, state);
}

extern "C" __global__ void filter_gaussian(const u8* gray, int width, int height, float* responses, int* state) {
    __shared__ Tile<SIGMA_2_RADIUS> tile;
    __shared__ Blur<SIGMA_2_RADIUS, 0> blur;
    tile.load_pixels(gray, width, height, false);
    blur.filter_rows(tile, SIGMA_2_TAPS);
    store_responses(tile, (float)blur.get_pixel(threadIdx.x, threadIdx.y, SIGMA_2_TAPS), width, height, responses,
                    state);
}

extern "C" __global__ void filter_laplacian(const u8* gray, int width, int height, float* responses, int* state) {
    __shared__ Tile<SIGMA_1_RADIUS + 1> tile;
    __shared__ Blur<SIGMA_1_RADIUS, 1> blur;
    __shared__ u8 smooth[BLOCK_Y + 2][BLOCK_X + 2];
    tile.load_pixels(gray, width, height, false);
    blur.filter_rows(tile, SIGMA_1_TAPS);
    FOR_TILE(row, column, BLOCK_Y + 2, BLOCK_X + 2)
        smooth[row][column] = blur.get_pixel(column - 1, row - 1, SIGMA_1_TAPS);
    __syncthreads();
    int x = threadIdx.x, y = threadIdx.y;
    int laplacian =
        smooth[y][x] + smooth[y][x + 2] + smooth[y + 2][x] + smooth[y + 2][x + 2] - 4 * smooth[y + 1][x + 1];
    store_responses(tile, (float)(laplacian + LAPLACIAN_OFFSET), width, height, responses, state);
}

// GABOR holds one quadrant of the 0 and 90 degree kernels, and of the even and odd parts of the diagonal pair.
extern "C" __global__ void filter_gabor(const u8* gray, int width, int height, float* responses, int* state) {
    __shared__ Tile<GABOR_RADIUS> tile;
    tile.load_pixels(gray, width, height, false);
    int x = threadIdx.x, y = threadIdx.y, centre = tile.get_pixel(x, y);
    // Summing differences from the centre keeps a low-contrast image's detail above float32 rounding error.
    float response_0 = 0, response_90 = 0, even = 0, odd = 0;
    for (int j = 0; j <= GABOR_RADIUS; j++) {
#pragma unroll
        for (int i = 0; i <= GABOR_RADIUS; i++) {
            int diagonal = tile.get_pixel(x + i, y + j) + tile.get_pixel(x - i, y - j);
            int antidiagonal = tile.get_pixel(x - i, y + j) + tile.get_pixel(x + i, y - j);
            float quadrant_sum = (float)(diagonal + antidiagonal - 4 * centre);
            response_0 += GABOR[j][i][0] * quadrant_sum;
            response_90 += GABOR[j][i][1] * quadrant_sum;
            even += GABOR[j][i][2] * quadrant_sum;
            odd += GABOR[j][i][3] * (float)(diagonal - antidiagonal);
        }
    }
    response_0 += GABOR_SUMS[0] * centre, response_90 += GABOR_SUMS[1] * centre, even += GABOR_SUMS[2] * centre;
    store_responses(tile, fabsf(response_0) + fabsf(response_90) + fmaxf(fabsf(even), fabsf(odd)), width, height,
                    responses, state);
}

// ---- Canny. Hysteresis is a union-find, so it takes a fixed number of launches and no host synchronisation. ----
// links[1 + pixel] is a smaller index in the same connected ridge, or -1 off a ridge. Index 0 means "strong".

extern "C" __global__ void find_canny_ridges(const u8* gray, int width, int height, int* links) {
    __shared__ Tile<2> tile;
    __shared__ short magnitudes[BLOCK_Y + 2][BLOCK_X + 2];
    tile.load_pixels(gray, width, height, true);
    int dx, dy;
    FOR_TILE(row, column, BLOCK_Y + 2, BLOCK_X + 2) {
        int x = blockIdx.x * BLOCK_X + column - 1, y = blockIdx.y * BLOCK_Y + row - 1;
        tile.compute_sobel(column - 1, row - 1, dx, dy);
        magnitudes[row][column] = x >= 0 && x < width && y >= 0 && y < height ? abs(dx) + abs(dy) : 0;
    }
    __syncthreads();
    int x = PIXEL_X, y = PIXEL_Y, column = threadIdx.x + 1, row = threadIdx.y + 1;
    if (x == 0 && y == 0) links[0] = 0;
    if (x >= width || y >= height) return;
    tile.compute_sobel(threadIdx.x, threadIdx.y, dx, dy);
    int magnitude = magnitudes[row][column], tangent_limit = abs(dx) * TAN_22_5_DEGREES_Q15, scaled_dy = abs(dy) << 15;
    int step_x = (dx ^ dy) < 0 ? -1 : 1, step_y = 1, tie = 0;
    if (scaled_dy < tangent_limit) step_x = 1, step_y = 0, tie = 1;
    else if (scaled_dy > tangent_limit + (abs(dx) << 16)) step_x = 0, tie = 1;
    bool ridge = magnitude > CANNY_LOW && magnitude > magnitudes[row - step_y][column - step_x] &&
                 magnitude + tie > magnitudes[row + step_y][column + step_x];
    int index = 1 + y * width + x;
    links[index] = !ridge ? -1 : magnitude > CANNY_HIGH ? 0 : index;
}

__device__ int find_root(const volatile int* links, int index) {
    for (int next = links[index]; next != index; next = links[index]) index = next;
    return index;
}

__device__ void merge_sets(int* links, int first, int second) {
    while ((first = find_root(links, first)) != (second = find_root(links, second))) {
        int larger = max(first, second), smaller = min(first, second);
        // If another thread has linked `larger` in the meantime, continue from its new parent.
        first = atomicMin(&links[larger], smaller), second = smaller;
        if (first == larger) return;
    }
}

extern "C" __global__ void link_canny_ridges(int width, int height, int* links) {
    int x = PIXEL_X, y = PIXEL_Y, index = 1 + y * width + x;
    if (x >= width || y >= height || links[index] < 0) return;
    if (x > 0 && links[index - 1] >= 0) merge_sets(links, index, index - 1);
    for (int column = max(x - 1, 0); y > 0 && column <= min(x + 1, width - 1); column++) {
        int above = 1 + (y - 1) * width + column;
        if (links[above] >= 0) merge_sets(links, index, above);
    }
}

// ---- The engine's input. ----

__device__ __forceinline__ int normalise_value(float value, const int* range) {
    float low = __int_as_float(range[0]), span = __int_as_float(range[1]) - low;
    return span > MIN_RESPONSE_RANGE ? (int)((value - low) * (255.0f / span) + 0.5f) : 0;
}

// Fills planes 2 and 3 after the gray one. `third` selects the source of plane 3.
extern "C" __global__ void normalise_responses(u8* planes, int width, int height, const float* responses,
                                               const int* links, const int* state, int third) {
    int x = PIXEL_X, y = PIXEL_Y, pixel_index = y * width + x, size = width * height;
    if (x >= width || y >= height) return;
    planes[size + pixel_index] = normalise_value(responses[pixel_index], state + GRADIENT_RANGE);
    planes[2 * size + pixel_index] =
        third == THIRD_GRAY    ? planes[pixel_index]
        : third == THIRD_EDGES ? (links[1 + pixel_index] >= 0 && find_root(links, 1 + pixel_index) == 0) * 255
                               : normalise_value(responses[size + pixel_index], state + THIRD_RANGE);
}

// Letterboxes the planes into the tensor. `plane_step` is 0 to repeat one plane, and negative to reverse their order.
// `levels` holds the bits of each plane's 256 values in the tensor's type, which avoids half-precision arithmetic.
extern "C" __global__ void fill_input(const u8* planes, int pitch, int plane_step, int left, int top,
                                      int content_width, int content_height, int replicate_border,
                                      const unsigned* levels, int element_bytes, int plane_count, int is_channels_last,
                                      int width, int height, void* tensor) {
    int x = PIXEL_X, y = PIXEL_Y;
    if (x >= width || y >= height) return;
    int column = clamp(x - left, 0, content_width - 1), row = clamp(y - top, 0, content_height - 1);
    bool padding = !replicate_border && (column != x - left || row != y - top);
#pragma unroll
    for (int plane = 0; plane < 3; plane++) {
        if (plane == plane_count) break;
        int level = padding ? PADDING_LEVEL : planes[plane * plane_step + row * pitch + column];
        unsigned bits = levels[256 * plane + level];
        int index = is_channels_last ? (y * width + x) * plane_count + plane : (plane * height + y) * width + x;
        if (element_bytes == 4) ((unsigned*)tensor)[index] = bits;
        else if (element_bytes == 2) ((u16*)tensor)[index] = bits;
        else ((u8*)tensor)[index] = bits;
    }
}

// ---- The engine's output. ----

__device__ __forceinline__ float read_element(const void* tensor, int index, int is_half) {
    if (!is_half) return ((const float*)tensor)[index];
    unsigned bits = ((const u16*)tensor)[index], magnitude = (bits & 0x7fff) << 13;
    // After the shift the exponent is 112 too low, hence the factor 2^112.
    // Infinities and NaNs keep an exponent of all ones.
    float value = magnitude >= 0x0f800000 ? __int_as_float(magnitude | 0x7f800000)
                                          : __int_as_float(magnitude) * 5.192296858534828e33f;
    return bits & 0x8000 ? -value : value;
}

// Appends a row of four box fields, score, class, index and `extra_count` further fields to `rows` for each candidate
// that reaches `min_score`. `class_count` is 0 if the output holds a class ID instead of class scores.
extern "C" __global__ void filter_candidates(const void* output, int is_half, int candidate_count, int candidate_step,
                                             int field_step, int has_objectness, int class_count, int extra_count,
                                             float min_score, int* state, float* rows) {
    int candidate = blockIdx.x * BLOCK_X * BLOCK_Y + threadIdx.y * BLOCK_X + threadIdx.x;
    if (candidate >= candidate_count) return;
    int first = candidate * candidate_step;
    float score = read_element(output, first + 4 * field_step, is_half), class_id = 0;
    if (!class_count) {
        class_id = read_element(output, first + 5 * field_step, is_half);
    } else {
        if (has_objectness && score < min_score) return;
        float best = -1;
        for (int index = 0; index < class_count; index++) {
            float value = read_element(output, first + (4 + has_objectness + index) * field_step, is_half);
            if (value > best) best = value, class_id = index;
        }
        score = has_objectness ? score * best : best;
    }
    if (!(score >= min_score)) return;
    float* row = rows + (CANDIDATE_FIELD_COUNT + extra_count) * atomicAdd(&state[CANDIDATE_COUNT], 1);
    for (int field = 0; field < 4; field++) row[field] = read_element(output, first + field * field_step, is_half);
    row[4] = score, row[5] = class_id, row[6] = candidate;
    int first_extra = first + (class_count ? 4 + has_objectness + class_count : 6) * field_step;
    for (int field = 0; field < extra_count; field++)
        row[CANDIDATE_FIELD_COUNT + field] = read_element(output, first_extra + field * field_step, is_half);
}

extern "C" __global__ void copy_candidate_count(const int* state, int* count) {
    if (threadIdx.x == 0 && threadIdx.y == 0) *count = state[CANDIDATE_COUNT];
}
