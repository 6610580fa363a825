"""Small models to build onto, and the steps around them as a user would write them without the product."""

import numpy as np
import onnx
from PIL import Image

from tests.text_models import model

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGENET = {"dtype": "uint8", "layout": "NHWC", "scale": 1 / 255, "mean": MEAN, "std": STD}


def classifier(opset=13, pad=1, shape="N, 3, 16, 24"):
    text = f"""g (float[{shape}] pixels, float[8, 3, 3, 3] w, float[8, 10] v) => (float[N, 10] logits) {{
        c = Conv <pads = [{pad}, {pad}, {pad}, {pad}]> (pixels, w)
        r = Relu(c)
        p = GlobalAveragePool(r)
        f = Flatten(p)
        logits = MatMul(f, v)
    }}"""
    return model(text, opset=opset, weights="w v")


def passing(opset=13, shape="N, 3, 16, 24"):
    """It returns what it is given, which shows what `preprocess` made."""
    return model(f"g (float[{shape}] pixels) => (float[{shape}] y) {{ y = Identity(pixels) }}", opset=opset)


def embedder(opset=13):
    text = """g (int64[B, S] ids, int64[B, S] mask, int64[B, S] types, float[50, 6] words, float[2, 6] kinds)
        => (float[B, S, 6] hidden) {
        a = Gather(words, ids)
        b = Gather(kinds, types)
        sum = Add(a, b)
        hidden = Tanh(sum)
    }"""
    return model(text, opset=opset, weights="words kinds")


def detector(size=64, classes=3, batch="1", opset=13):
    """YOLOv8's interface: a centre, a size and a score for each class, in each cell of a grid."""
    cells, rows = size // 8, 4 + classes
    text = f"""g (float[{batch}, 3, {size}, {size}] images, float[{rows}, 3, 8, 8] w)
        => (float[{batch}, {rows}, {cells**2}] output0) {{
        c = Conv <strides = [8, 8]> (images, w)
        flat = Reshape(c, target)
        s = Sigmoid(flat)
        m = Mul(s, factors)
        output0 = Add(m, grid)
    }}"""
    proto = model(text, opset=opset, weights="w")
    weight = onnx.numpy_helper.to_array(proto.graph.initializer.pop())
    grid = np.zeros((rows, cells**2), np.float32)
    grid[1], grid[0] = np.mgrid[:cells, :cells].reshape(2, -1) * 8
    grid[2:4] = 12
    arrays = {
        "w": 0.5 * (weight - weight.mean((1, 2, 3), keepdims=True)),
        "target": np.array([0, rows, -1]),
        "factors": np.array([8, 8, 24, 24] + [1] * classes, np.float32)[:, None],
        "grid": grid,
    }
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return proto


def picture(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def pillow_resize(image, height, width):
    """In Pillow's float mode, which does not round to whole grey levels."""
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in image.transpose(2, 0, 1))
    return np.stack([plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes], -1)


def letterbox(image, height, width):
    """The padded picture, and the left, top, width and height of the old one in it."""
    ratio = min(height / image.shape[0], width / image.shape[1])
    rows, columns = (max(1, round(size * ratio)) for size in image.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    canvas = np.full((height, width, 3), 114, np.float32)
    canvas[top : top + rows, left : left + columns] = pillow_resize(image, rows, columns)
    return canvas, (left, top, columns, rows)


def centre_crop(image, height, width, fraction=1):
    frame = round(height / fraction), round(width / fraction)
    rows = max(frame[0], image.shape[0] * frame[1] // image.shape[1])
    columns = max(frame[1], image.shape[1] * frame[0] // image.shape[0])
    top, left = (rows - height) // 2, (columns - width) // 2
    return pillow_resize(image, rows, columns)[top : top + height, left : left + width]


def detections(rows, score=0.25, iou=0.45, most=300):
    """Rows of x1, y1, x2, y2, score and class, from rows of a centre, a size and each class's score."""

    def overlap(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)

    found = [(x - w / 2, y - h / 2, x + w / 2, y + h / 2, max(s), np.argmax(s)) for x, y, w, h, *s in rows.tolist()]
    kept = []
    for box in sorted((box for box in found if box[4] > score), key=lambda box: -box[4]):
        if all(other[5] != box[5] or overlap(box, other) <= iou for other in kept):
            kept.append(box)
    return np.array(kept[:most]).reshape(-1, 6)


def in_picture(boxes, place, image):
    size = np.array(image.shape[1::-1] * 2)
    return np.clip((boxes - place[:2] * 2) * size / (place[2:] * 2), 0, size)
