"""Classify a photo with an exported model, without archloom: python classify.py model.onnx photo.jpg"""

import io
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
size = metadata["size"]

image = Image.open(io.BytesIO(Path(sys.argv[2]).read_bytes()))
image.draft(None, (max(size, 256),) * 2)  # a large JPEG is decoded at a reduced scale, as in training
image = ImageOps.exif_transpose(image)
if image.mode[0] in "IF":  # grey of more than 8 bits
    black, white = metadata["resize"].get("black", 0), metadata["resize"].get("white", 65535)
    scaled = (np.asarray(image, float).clip(black, white) - black) / (white - black)
    image = Image.fromarray((scaled * 255).round().astype(np.uint8))
image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
pixels = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR), np.float32) / 255

(logits,) = session.run(None, {"images": pixels.transpose(2, 0, 1)[None]})[0]
print(metadata["classes"][logits.argmax()], f"{1 / np.exp(logits - logits.max()).sum():.4f}")
