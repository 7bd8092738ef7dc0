# Every primitive that a netdef can call, with every setting away from its default somewhere.
netdef: 1
inputs:
  x: [3, 8, 12]
layers:
  stem: CBR(x, c=4, k=[3, 1], s=[1, 2], act=silu, eps=1e-3)
  grouped: Conv(c=4, k=3, p=[2, 1], d=[2, 1], g=2, bias=true)
  up: Deconv(c=4, k=3, s=2, p=1, output_padding=1, g=2)
  padded: pad(top=1, bottom=0, left=2, right=3)
  highest: maxpool(k=3, s=2, p=1, ceil=true)
  pooled: avgpool(k=3, s=2, p=1, count_padding=false)
  sized: resize(upsample(), to=[3, 5], mode=bilinear, align_corners=true)
  a: sized + Param(shape=[1, 4, 1, 5])
  activated: >-
    cat(relu(a), relu6(a * 9), leaky_relu(a, slope=0.2), elu(a, alpha=0.5), sigmoid(a), tanh(a), mish(a), gelu(a),
    hardswish(a), hardsigmoid(a), softplus(a), exp(a), log(abs(a) + 1), sqrt(abs(a)), sin(a), cos(a), erf(a))
  arithmetic: minimum(maximum((a - 1) / (abs(a) + 1) ** 1.5, -0.9), constant([0, 0.1, 0.2, -0.3, -0.4]))
  reduced: cat(sum(a, axes=[2, 3]), prod(tanh(a), axes=[2, 3]), max(a, axes=[2, 3]), min(a, axes=[2, 3]))
  best: argmax(a, axis=1)
  moved: shuffle(slice(a, axis=3, start=1, step=2), first=[0, 2, 1, 3], to=[6, -1], second=[0, 2, 1])
  norm: LayerNorm(eps=1e-6)
  tokens: Linear(c=4)
  attended: attention(tokens, sin(tokens), cos(tokens), heads=2)
  spread: expand(mean(softmax(a, axis=2) * a, axes=[1], keep=true), axis=1, to=2)
  halves as left, right: chunk(shuffle(a, groups=2), n=2)
  parts as one, three: split(standardize(a, axes=[2, 3]), sizes=[1, 3])
  uneven: adaptive_avgpool(identity(left - right) * one, to=[2, 3])
  row: squeeze(unsqueeze(select(permute(three, to=[0, 2, 3, 1]), index=1), axis=1), axis=1)
  flat: flatten(view(reshape(to=[3, 5]), to=[-1, 5, 3]))
outputs: [activated, arithmetic, reduced, best, attended, spread, uneven, flat]
