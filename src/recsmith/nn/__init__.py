"""What networks are made of: layers, packing, pretrained backbones and the text encoder."""
