# U-Net, with the weight names of milesial/Pytorch-UNet. It gives a score for each class at each pixel.
netdef: 1
params: {classes: 2, channels: 3, size: 512, width: 64, interpolate: false}
variants:
  unet: {}
  unet_bilinear: {interpolate: true}
fit: [classes, channels]
define:
  Double(x, *, c, middle=c):
    double_conv: seq(Conv(c=middle, k=3), BN(), relu(), Conv(c=c, k=3), BN(), relu())
  Down(x, *, c):
    maxpool_conv: seq(maxpool(k=2), Double(c=c))
  # Pooling drops the last row or column of an odd size.
  padded(x, like): x if x.shape[2:] == like.shape[2:] else pad(x, bottom=like.h - x.h, right=like.w - x.w)
  Up(x, skip):
    up: upsample(x, mode=bilinear, align_corners=true) if interpolate else Deconv(x, c=skip.c, k=2, s=2)
    conv: Double(cat(skip, padded(up, skip)), c=max(width, skip.c // 2) if interpolate else skip.c, middle=skip.c)
inputs:
  images: [channels, size, size]
layers:
  inc: Double(images, c=width)
  down1: Down(c=2 * width)
  down2: Down(c=4 * width)
  down3: Down(c=8 * width)
  down4: Down(c=(8 if interpolate else 16) * width)
  up1: Up(down4, down3)
  up2: Up(up1, down2)
  up3: Up(up2, down1)
  up4: Up(up3, inc)
  outc.conv as logits: Conv(c=classes, bias=true)
outputs: [logits]
