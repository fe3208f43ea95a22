"""Building blocks for image tasks: decoding, augmentation, backbones and recurrent cells."""
