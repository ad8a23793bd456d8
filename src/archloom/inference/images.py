"""The one rule from a picture to 8-bit RGB, and the one resize, shared by training, prediction and the export."""

from typing import Any, Literal, Self

import numpy as np
from PIL import Image
from pydantic import model_validator

from archloom.inference.pictures import DETAIL_PIXELS, ImageSource, Picture, UnreadableImageError, open_picture
from archloom.storage import Value

_FULL_WHITE = 65535
_LIGHT = 240  # a grey level that hardly shows on white


class PixelRule(Value):
    """How a picture becomes 8-bit RGB. It follows from a model's training images, and is stored with the model."""

    black: float = 0  # the values in a deep image that become 0 and 255
    white: float = _FULL_WHITE
    levels_for: Literal["integers", "floats"] | None = None  # None if the training images had 8 bits
    pages: int = 1  # a file of so many grey pages has its channels in them
    light_over_black: bool = False  # whether a white picture with transparency is laid over black

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if not self.black < self.white:
            raise ValueError("white must be above black")
        return self

    @classmethod
    def from_metadata(cls, described: dict[str, Any]) -> Self:
        """The rule in a model's metadata. Models from 0.4.0 have only a white level."""
        implied = {"levels_for": "integers"} if described.get("white", _FULL_WHITE) != _FULL_WHITE else {}
        return cls.model_validate(implied | {name: described[name] for name in cls.model_fields if name in described})

    def as_metadata(self) -> dict[str, Any]:
        return {
            "orientation": "exif",
            "transparency": "over white" + ", or over black if most of the picture is white" * self.light_over_black,
            "sixteen_bit": f"subtract {self.black:.9g} and divide by {(self.white - self.black) / 255:.6g}",
            "fit": "stretch to size×size, no crop",
            "filter": "bilinear with antialiasing, as Pillow's",
            **self.model_dump(),
        }

    def decode(self, source: ImageSource, detail: int = DETAIL_PIXELS) -> Image.Image:
        return self.render(open_picture(source, detail, self.pages))

    def render(self, picture: Picture) -> Image.Image:
        image = picture.pixels
        if isinstance(image, np.ndarray):
            image = between_levels(image, *self._levels_for(image))
            if picture.alpha is not None:
                image.putalpha(Image.fromarray(picture.alpha))
        return opaque(image, self.light_over_black)

    def _levels_for(self, values: np.ndarray) -> tuple[float, float]:
        """Black and white for these values. A type that the training images lacked is read on its usual scale."""
        is_float = values.dtype.kind == "f"
        if self.levels_for == ("floats" if is_float else "integers"):
            return self.black, self.white
        if values.dtype == np.uint16:
            return 0, _FULL_WHITE
        low, high = np.nanmin(values), np.nanmax(values)
        for top in (1,) if is_float else (255, _FULL_WHITE):
            if low >= -1e-3 and high <= top + 1e-3:
                return 0, top
        if self.levels_for:
            return self.black, self.white
        raise UnreadableImageError(
            f"its values run from {low:.6g} to {high:.6g}, and the model has no levels for such images; "
            "give 8 or 16 bits or floats from 0 to 1, and leave out any normalisation"
        )


def between_levels(values: np.ndarray, black: float, white: float) -> Image.Image:
    """The values as an 8-bit image, scaled from `black` to `white`. NaN becomes black."""
    scaled = (np.clip(values.astype(np.float64), black, white) - black) * (255 / (white - black))
    pixels = np.nan_to_num(scaled, copy=False).round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def opaque(image: Image.Image, light_over_black: bool) -> Image.Image:
    """The image as RGB, laid over white, or with `light_over_black` over black if it is mostly white itself."""
    if image.has_transparency_data:
        image, background = image.convert("RGBA"), "white"
        if light_over_black and image.getchannel("A").getextrema()[0] != 255:
            pixels = np.asarray(image)
            if 2 * pixels[pixels[..., :3].min(2) >= _LIGHT, 3].sum() > pixels[..., 3].sum():
                background = "black"
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def resize(image: Image.Image, height: int, width: int) -> np.ndarray:
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
