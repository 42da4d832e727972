"""Inputs for distillation that do not come from the stream: another dataset, or patches of one image."""

import hashlib
import importlib.util
import io
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from cl_runner.data.augment import colour_jitter, grey, uniform
from cl_runner.data.dataset import Dataset
from cl_runner.data.sources import BUILT_IN, builtin
from cl_runner.data.sources.npz import npz
from cl_runner.support.errors import UserError

# Photographs that come with other packages: the package's name, and the file inside it.
PHOTOGRAPHS = {
    "china": ("sklearn", "datasets/images/china.jpg"),
    "flower": ("sklearn", "datasets/images/flower.jpg"),
    "astronaut": ("skimage", "data/astronaut.png"),
    "coffee": ("skimage", "data/coffee.png"),
    "hubble": ("skimage", "data/hubble_deep_field.jpg"),
}
LONGEST_SIDE = 4096  # larger images are shrunk, since no patch could show their detail
SMALLEST_AREA = 1 / 500
TILT = math.radians(30)


def load_auxiliary(name: str | None, data_dir: Path | None, key: str, standardize: bool) -> Dataset:
    """Load a built-in dataset by its name, or an .npz file by its path. `key` is the config key, for messages."""
    if name in BUILT_IN:
        return builtin.digits() if name == "digits" else getattr(builtin, name)(data_dir)
    if name is None or not Path(name).is_file():
        raise UserError(f"{key}.dataset={name or 'null'} is not allowed. Give an .npz file, or {', '.join(BUILT_IN)}.")
    return npz(Path(name), standardize=standardize, duplicates="independent")


def match_shape(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Convert another dataset's images to the given number of channels, height and width."""
    if x.dim() == 4 and x.shape[1] != shape[0]:
        x = grey(x).expand(-1, shape[0], -1, -1)
    return x if x.shape[1:] == shape else F.interpolate(x, shape[1:], mode="bilinear", antialias=True)


def read_image(image: str | Path | None) -> Tensor:
    """Read an image file, or one of `PHOTOGRAPHS` by name, as a tensor [3, height, width] with values in [0, 1]."""
    path = Path(image or "china").expanduser()
    if str(path) in PHOTOGRAPHS and not path.is_file():
        package, inside = PHOTOGRAPHS[str(path)]
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            raise UserError(f"The photograph {path} ships with scikit-image. Run: pip install scikit-image")
        path = Path(spec.origin).parent / inside
    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
            if picture.mode.startswith(("I", "F")):  # Pillow would clip these to 255
                values = np.asarray(picture, dtype=np.float64)
                picture = Image.fromarray(((values - values.min()) / (np.ptp(values) or 1) * 255).astype(np.uint8))
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        names = ", ".join(PHOTOGRAPHS)
        raise UserError(f"Cannot read the image {path}: {error}. Give an image file, or one of {names}.") from error
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return torch.from_numpy(np.array(picture.convert("RGB"))).permute(2, 0, 1) / 255


def cutmix(x: Tensor, generator: torch.Generator) -> Tensor:
    """Paste a box from the previous image into each image. Its fraction of the area is drawn from Beta(0.25, 0.25)."""
    count, _, height, width = x.shape
    seed = int(torch.randint(2**62, (), generator=generator))
    half_side = torch.from_numpy(np.random.default_rng(seed).beta(0.25, 0.25, (count, 1))).sqrt() / 2
    centre_y, centre_x = torch.rand(2, count, 1, generator=generator)
    rows = ((torch.arange(height) + 0.5) / height - centre_y).abs() < half_side
    columns = ((torch.arange(width) + 0.5) / width - centre_x).abs() < half_side
    return torch.where((rows[:, None, :, None] & columns[:, None, None, :]).to(x.device), x.roll(1, 0), x)


class Patches:
    """Draws batches of strongly augmented patches of one image (Asano and Saeed 2023)."""

    def __init__(self, image: Tensor, shape: tuple[int, ...], device: torch.device) -> None:
        self.fingerprint = hashlib.sha256(image.contiguous().numpy().tobytes()).hexdigest()
        self.channels, self.height, self.width = shape
        self.image_height, self.image_width = image.shape[1:]
        self.largest = min(image.shape[1:]) / 2
        # Shrink the image once, until the largest crop is at most six times a patch, to limit aliasing.
        scale = min(1.0, 6 * max(shape[1:]) / self.largest)
        size = [max(1, round(side * scale)) for side in image.shape[1:]]
        image = F.interpolate(image[None], size, mode="bilinear", antialias=True)
        self.image = (image if self.channels == 3 else grey(image)).to(device)
        ys, xs = torch.meshgrid(*((torch.arange(n) + 0.5) / n - 0.5 for n in shape[1:]), indexing="ij")
        points = torch.stack([xs, ys, torch.ones_like(xs)]).view(3, -1)
        # Multiplying a flattened 2 × 3 affine map by this matrix gives the sampling grid, with x and y interleaved.
        self.points = torch.einsum("ij,kp->ikpj", torch.eye(2), points).reshape(6, -1).to(device)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw `count` patches. Crop, rotation, shear and flip form one affine map, which one pass samples."""
        grid = (self._draw_maps(count, generator).to(self.points).flatten(1) @ self.points).view(count, -1, 2)
        sampled = F.grid_sample(self.image, grid[None], padding_mode="reflection", align_corners=False)
        x = sampled[0].transpose(0, 1).reshape(count, -1, self.height, self.width).contiguous()
        jittered = (torch.rand(count, generator=generator) < 0.5).nonzero().flatten()
        if len(jittered):
            x[jittered] = colour_jitter(x[jittered], 0.4, 0.1, generator)
        return cutmix(x, generator).expand(-1, self.channels, -1, -1)

    def _draw_maps(self, count: int, generator: torch.Generator) -> Tensor:
        side = self.largest * uniform(count, SMALLEST_AREA, 1, generator).sqrt()
        stretch = uniform(count, math.log(3 / 4), math.log(4 / 3), generator).exp().sqrt()
        width, height = side * stretch, side / stretch
        angle, shear = uniform(count, -TILT, TILT, generator), uniform(count, -TILT, TILT, generator).tan()
        mirrored = width * torch.where(torch.rand(count, generator=generator) < 0.5, -1, 1)
        centre_x = uniform(count, -0.5, 0.5, generator) * (self.image_width - width)
        centre_y = uniform(count, -0.5, 0.5, generator) * (self.image_height - height)
        cos, sin = angle.cos(), angle.sin()
        across = torch.stack([cos * mirrored, (cos * shear - sin) * height, centre_x], 1) * 2 / self.image_width
        down = torch.stack([sin * mirrored, (sin * shear + cos) * height, centre_y], 1) * 2 / self.image_height
        return torch.stack([across, down], 1)


def image_grid(x: Tensor) -> bytes:
    """Return a PNG file that shows a batch of inputs side by side."""
    if x.dim() != 4:  # vectors or sequences: one row of pixels for each
        x = x.flatten(1)
        tiles = ((x - x.min()) / (x.max() - x.min() + 1e-12))[None]
    else:
        columns = min(len(x), 8)  # not torchvision's make_grid, since the device check must run without torchvision
        framed = F.pad(x if x.shape[1] == 3 else grey(x), (2, 0, 2, 0, 0, 0, 0, -len(x) % columns), value=1.0)
        rows = [torch.cat(row.unbind(), dim=2) for row in framed.split(columns)]
        tiles = F.pad(torch.cat(rows, dim=1), (0, 2, 0, 2), value=1.0)
    picture = Image.fromarray((tiles.clamp(0, 1) * 255).byte().expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())
    zoom, file = max(1, 512 // picture.width), io.BytesIO()
    picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST).save(file, "PNG")
    return file.getvalue()
