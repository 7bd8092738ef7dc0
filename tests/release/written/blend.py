import numpy as np

import trtx

KERNEL = """
TRTX_KERNEL {
    const Tensor &a = call.inputs[0], &b = call.inputs[1], &y = call.output;
    const long long i = thread_index();
    if (i >= y.size()) return;
    const long long offset = i / y.shape[3] * a.stride[2] + i % y.shape[3] * call.fields.step;
    const float sum = a[offset] * call.fields.shares[0] + b[offset] * call.fields.shares[1];
    call.result()[i] = (call.fields.rectify ? fabsf(sum) : sum) + call.fields.shift;
}
"""


def shape(a, b, *, step):
    return *a[:3], (a[3] + step - 1) // step


@trtx.plugin(KERNEL, shape=shape, test_fields=[{"step": 3}], test_shapes=[[(1, 2, 3, 4), (1, 2, 3, 4)]])
def Blend(a, b, *, step=2, shares=(0.5, 0.5), rectify=False, shift=0.125):
    total = (a * shares[0] + b * shares[1])[..., ::step]
    return (np.abs(total) if rectify else total) + shift
