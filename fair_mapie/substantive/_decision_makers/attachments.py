"""Images and recordings, in the form that chat servers take."""

from __future__ import annotations

import base64
import io
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionContentPartParam as Part

# A format is told by the pattern of its first bytes, as bytes come without a name.
_IMAGE_SIGNATURES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "webp": rb"RIFF....WEBP",
}
_AUDIO_SIGNATURES: dict[Literal["wav", "mp3"], bytes] = {
    "wav": rb"RIFF....WAVE",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}
_PNG_MODES = {"1", "L", "LA", "I;16", "I;16B", "P", "RGB", "RGBA"}
# The other modes with over 8 bits to a pixel. Pillow converts them by clipping.
_WIDE_MODES = {"F", "I", "I;16L", "I;16N"}


def is_media(value: object) -> bool:
    """Tell whether this is a file's content, its path, or a PIL image."""
    # Pillow may not be installed, so its images are known by a method.
    return isinstance(value, bytes | os.PathLike) or hasattr(value, "getpixel")


def attach(media: Any) -> Part:
    """Return the part of a chat message that holds an image or a recording."""
    content = _read_bytes(media)
    data = base64.b64encode(content).decode()
    for image_format, signature in _IMAGE_SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            url = f"data:image/{image_format};base64,{data}"
            return {"type": "image_url", "image_url": {"url": url}}
    for audio_format, signature in _AUDIO_SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            return {
                "type": "input_audio",
                "input_audio": {"data": data, "format": audio_format},
            }
    raise ValueError(
        f"The item's file, which starts with {content[:12]!r}, is not PNG, JPEG, GIF, "
        "WebP, WAV or MP3. Convert it to one of those, or pass text as a str."
    )


def _read_bytes(media: Any) -> bytes:
    if isinstance(media, bytes):
        return media
    if isinstance(media, os.PathLike):
        return Path(media).read_bytes()
    return _encode_as_png(media)


def _encode_as_png(image: Any) -> bytes:
    from PIL import ImageOps

    # PNG drops a photo's note of its rotation, and can't hold every colour space.
    image = ImageOps.exif_transpose(image)
    if image.mode not in _PNG_MODES:
        if image.mode in _WIDE_MODES:
            _check_holds_8_bit_picture(image)
        image = image.convert("RGB")
        # The profile describes the colour space that the image has just left.
        image.info.pop("icc_profile", None)
    buffer = io.BytesIO()
    image.save(buffer, format="PNG")
    return buffer.getvalue()


def _check_holds_8_bit_picture(image: Any) -> None:
    """Refuse pixels that don't tell which value is white, rather than guess at it."""
    pixels = np.asarray(image)
    fits_8_bits = np.isin(pixels, np.arange(256)).all()
    # In a picture of zeros and ones, 1 may well be white.
    if not fits_8_bits or pixels.max() == 1:
        raise ValueError(
            f"The item's image has the mode {image.mode!r} and pixels from "
            f"{pixels.min():g} to {pixels.max():g}, which doesn't tell what is black "
            "and what is white. Scale the pixels to run from 0 to 255, and pass "
            "PIL.Image.fromarray(pixels.astype('uint8'))."
        )
