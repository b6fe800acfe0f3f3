/* How a model is cut up, and where its scratch lies. Tiles and chunks never depend on the threads,
 * and the scratch never shrinks as rows are added: what serves a batch serves any smaller one. */
#include "families/linear/model.h"

#define KB ((size_t)1 << 10)
#define MB ((size_t)1 << 20)
#define LINE ((size_t)64)

#define NARROW_OUTPUTS 1024
#define NARROW_WEIGHTS (4 * MB)
#define NARROW_ROW (64 * KB)
#define MANY_OUTPUTS 64  /* below this, packing X costs a GEMM more than its kernel gains */
#define GEMM_OUTPUTS 256 /* and below this, so does leaving the cache between the steps */
#define PACKING_ROWS 256 /* repay a copy of W */
#define FEW_FEATURES 24  /* fill vectors better along the rows */

#define NARROW_TILE (128 * KB) /* of X and scores: this tile and the next share the L2 cache */
#define WIDE_TILE (104 * MB)
#define ALL_SLOTS (64 * MB)
#define LEAST_CHUNK_WORK ((size_t)1 << 17) /* multiply-adds: some microseconds */

/* An odd number of cache lines, so that a matrix's lines spread over the cache's sets. */
static size_t pitch_for(size_t bytes) { return round_up(bytes, LINE) | LINE; }

/* Takes the next `count` lines of an area whose size saturates. */
static size_t reserve(size_t *area, size_t count, size_t line_bytes)
{
    const size_t place = *area;
    size_t bytes;
    const bool overflows = __builtin_mul_overflow(count, line_bytes, &bytes) ||
                           bytes >= PTRDIFF_MAX - smaller(place, PTRDIFF_MAX);
    *area = overflows ? PTRDIFF_MAX : place + round_up(bytes, LINE);
    return place;
}

static size_t sides_used(const model *m) { return m->side[DIRECTIONS].used ? 2 : 1; }

static void choose_sparse_tiles(model *m)
{
    m->score_column = m->size;
    const size_t bytes = m->outputs * m->size;
    m->score_row = m->outputs == 1 ? bytes : round_up(bytes, bytes <= LINE / 2 ? 16 : LINE);
    m->tile_rows = within(NARROW_TILE / m->score_row, 1, 256);
    m->x_row = round_up(m->score_row, LINE); /* X is not copied: its place takes a tile's sums */
}

static void choose_dense_tiles(model *m)
{
    const size_t x_bytes = m->features * m->size;
    const size_t score_bytes = m->outputs * m->size;
    const size_t row_bytes = larger(x_bytes + sides_used(m) * score_bytes, 1);
    m->wide = m->outputs > NARROW_OUTPUTS || m->outputs * x_bytes > NARROW_WEIGHTS ||
              x_bytes > NARROW_ROW;
    m->uses_gemm = m->job->gemm && m->outputs >= (m->wide ? MANY_OUTPUTS : GEMM_OUTPUTS);
    m->wide |= m->uses_gemm;
    m->skips_rows = (m->wide || (m->outputs >= MANY_OUTPUTS && m->outputs * x_bytes >= 128 * KB)) &&
                    !m->prediction.data &&
                    (m->loss.reduction.ignores || plan_has(&m->loss, SAMPLE_WEIGHT));

    const bool by_row = m->x.class_stride == (ptrdiff_t)m->size;
    const bool by_column = m->x.row_stride == (ptrdiff_t)m->size;
    m->x_by_column = !m->wide && (m->features < FEW_FEATURES || view_is_class_major(&m->x));
    m->stages_x = m->x_by_column ? !by_column : !by_row && !by_column;

    if (m->wide) {
        const size_t fitting = larger(WIDE_TILE / (row_bytes + 4 * LINE), 1);
        m->tile_rows = smaller(fitting > 64 ? fitting / 64 * 64 : fitting, 1024);
    } else {
        /* Columns are read in long runs. A pass over the weights serves 64 rows, unless they are
         * few beside rows that crowd the cache. */
        const bool crowds = m->outputs <= 32 && row_bytes > NARROW_TILE / 32;
        const size_t least_rows = m->x_by_column ? 1024 / m->size : crowds ? 32 : 64;
        m->tile_rows = within(NARROW_TILE / row_bytes / 64 * 64, least_rows, 1024);
    }
    const size_t rows = within(m->rows, 1, m->tile_rows);
    m->score_row = m->wide && m->outputs > 1 ? pitch_for(score_bytes) : m->size;
    m->score_column = m->wide ? m->size : pitch_for(rows * m->size);
    m->x_row = m->x_by_column ? m->size : pitch_for(x_bytes);
    m->x_column = m->x_by_column ? pitch_for(rows * m->size) : m->size;
}

static void place_sums(model *m, side *s)
{
    for (derivative *d = s->by; d < s->by + DERIVATIVES; d++) {
        const bool by_weight = d == &s->by[BY_WEIGHT];
        d->direct = by_weight && m->wide &&
                    (m->uses_gemm || m->outputs * m->features * m->size > NARROW_WEIGHTS);
        if (!d->output.data || d->direct)
            continue;
        if (m->sparse) {
            d->line_stride = m->size;
            d->column_stride = 2 * (by_weight ? m->score_row : m->x_row);
            d->offset = reserve(&m->sums_bytes, d->columns, d->column_stride);
        } else {
            const size_t bytes = d->columns * m->size;
            d->line_stride = bytes < LINE ? bytes : pitch_for(bytes);
            d->column_stride = m->size;
            d->offset = reserve(&m->sums_bytes, m->outputs, d->line_stride);
        }
    }
}

/* Sparse rows read W' in padded lines. Dense ones read W faster if its lines are aligned. */
static void place_weights(model *m, side *s)
{
    const view w = s->weight;
    if (m->sparse) {
        s->packed = matrix_at(NULL, m->size, m->score_row, m->type);
        const bool fits = w.class_stride == s->packed.class_stride &&
                          m->score_row == m->outputs * m->size &&
                          (m->outputs == 1 || w.row_stride == s->packed.row_stride);
        s->packs = w.data && !fits;
        s->packed_place = reserve(&m->scratch_bytes, s->packs ? m->features : 0, m->score_row);
    } else {
        const size_t pitch = pitch_for(m->features * m->size);
        s->packed = matrix_at(NULL, pitch, m->size, m->type);
        s->packs = w.data && !m->wide && m->rows >= PACKING_ROWS;
        s->packed_place = reserve(&m->scratch_bytes, s->packs ? m->outputs : 0, pitch);
    }
}

/* Returns a number of chunks that grows with the rows, and bounds the useful slots. */
static size_t choose_chunks(model *m)
{
    if (m->wide) {
        m->chunk_rows = m->rows;
        m->folds = m->rows > m->tile_rows;
        return 1;
    }
    size_t chunks;
    if (m->sparse) {
        /* Its sums are compensated as they go, and a chunk must outweigh clearing and folding. */
        const size_t least_entries = larger(m->sums_bytes ? 16 * m->features : 0, 16384);
        chunks = m->sums_bytes > ALL_SLOTS / 4 ? 1 : m->job->nonzeros / least_entries;
        chunks = within(chunks, 1, MOST_SLOTS);
        while (chunks & (chunks - 1)) /* a power of 2 divides best among threads */
            chunks--;
        m->chunk_rows = larger(divide_up(m->rows, chunks), 1);
    } else {
        /* A chunk's sums are plain, so it is short: at most 52 partial sums of 64 terms. With
         * 4 additions across the lanes and 8 to fold and deliver, that is 128 roundings, or 64 eps.
         */
        const size_t row_work = (m->outputs + 3) * (m->features + 16);
        const size_t most = m->x_by_column ? 2560 : 1024;
        const size_t least = within(LEAST_CHUNK_WORK / row_work, 256, most);
        m->chunk_rows = round_up(within(m->rows / 16, least, most), m->tile_rows);
        chunks = divide_up(m->rows, least);
    }
    m->folds = chunks > 1;
    return chunks;
}

loss_status loss_linear_lay_out(model *m)
{
    if (m->sparse)
        choose_sparse_tiles(m);
    else
        choose_dense_tiles(m);
    for (side *s = m->side; s < m->side + SIDES; s++)
        place_sums(m, s);
    const size_t chunks = choose_chunks(m);

    const size_t rows = within(m->rows, 1, m->tile_rows);
    const bool by_class = !m->sparse && !m->wide;
    m->slot_bytes = m->sums_bytes;
    reserve(&m->score_bytes, by_class ? m->outputs : rows,
            by_class ? m->score_column : m->score_row);
    for (side *s = m->side; s < m->side + sides_used(m); s++) {
        s->scores = reserve(&m->slot_bytes, 1, m->score_bytes);
        place_weights(m, s);
    }
    m->x_copy = reserve(&m->slot_bytes,
                        m->sparse        ? 1
                        : m->x_by_column ? m->features
                                         : rows,
                        m->x_by_column ? m->x_column : m->x_row);
    m->row_list = reserve(&m->slot_bytes, m->skips_rows ? rows : 0, sizeof(size_t));

    m->ones = reserve(&m->scratch_bytes, rows, m->size);
    m->total = reserve(&m->scratch_bytes, m->folds, m->sums_bytes);
    m->excess = reserve(&m->scratch_bytes, m->folds, m->sums_bytes);
    m->slots = m->loss.threads.parallel_for ? within(chunks, 1, MOST_SLOTS) : 1;
    m->first_slot = m->scratch_bytes;
    size_t slots_bytes = 0;
    reserve(&slots_bytes, m->slots, m->slot_bytes);
    slots_bytes = smaller(slots_bytes, larger(ALL_SLOTS, m->slot_bytes));
    m->slots = slots_bytes / m->slot_bytes;
    reserve(&m->scratch_bytes, 1, slots_bytes);
    reserve(&m->scratch_bytes, 1, LINE); /* to align it */
    if (m->scratch_bytes >= PTRDIFF_MAX)
        return REFUSE(NULL,
                      "a model of %zu outputs and %zu features is too large: its scratch overflows",
                      m->outputs, m->features);
    return LOSS_OK;
}
