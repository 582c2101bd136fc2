"""Conversion from an embedded ICC profile to sRGB, in which the network and the color measures are defined."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_MODE_BY_COLOR_SPACE = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_CACHED_PROFILE_COUNT = 16  # an archive has about one profile for each camera model
_PROBE_LEVELS = np.linspace(0, 255, 16).astype(np.uint8)  # of each channel
_MAX_SRGB_DEVIATION = 2  # gray levels; the published sRGB profiles differ from each other by rounding


@lru_cache(_CACHED_PROFILE_COUNT)
def create_srgb_transform(icc_profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `icc_profile` to sRGB, or None if the profile is equivalent to sRGB or is invalid."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        mode = _MODE_BY_COLOR_SPACE[profile.profile.xcolor_space]
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None  # image viewers ignore an invalid profile too
    if mode == "CMYK":
        return transform
    probe_colors = np.stack(np.meshgrid(*[_PROBE_LEVELS] * 3), axis=-1).reshape(1, -1, 3)
    probe_image = Image.fromarray(probe_colors).convert(mode)
    max_deviation = np.abs(np.asarray(transform.apply(probe_image), int) - np.asarray(probe_image.convert("RGB"))).max()
    return transform if max_deviation > _MAX_SRGB_DEVIATION else None
