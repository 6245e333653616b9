## A work-item expands one run of packed sparse weights. primlib/sparse_packing.py describes the three arrays.
<%! from primlib.sparse_packing import RUN, START_BYTES %>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
${walk.begin()}
global uchar *run = dense + item * ${RUN};
for (index_t i = 0; i < ${RUN // 16}; ++i) vstore16((uchar16)(0), i, run);
index_t entry = as_uint(vload4(0, packed + starts + item * ${START_BYTES}));
for (index_t first = 0; first < ${RUN}; first += 32) {
  uint bits = as_uint(vload4(0, packed + (item * ${RUN} + first) / 8));
  for (; bits != 0 && entry < entries; bits &= bits - 1) {
    const uint lowest_bit = 31 - clz(bits & -bits);
    run[first + lowest_bit] = packed[values + entry++];
  }
}
