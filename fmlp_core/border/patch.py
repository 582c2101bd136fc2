"""The image around a lesion at a fixed scale. The pigment and color measures read only this patch."""

import cv2
import numpy as np

from fmlp_core.border import curves
from fmlp_core.border.errors import UnmeasurableError
from fmlp_core.border.outline import Outline

# Lengths are in pixels of the patch, in which every lesion has the same radius.
PATCH_RADIUS = 32
_MAX_EXTENT = 200
_HAIR_KERNEL = np.ones((3, 3), np.uint8)  # a morphological closing of the image with it removes thin dark hair
_HAIR_PADDING = 3  # image pixels that the closing and the interpolation read beyond a sample
_BLUR_KERNEL_SIZE = (7, 7)
_BLUR_SIGMA = 1.3  # removes the pigment network and JPEG blocks
# The skin is sampled in a ring at these distances outside the mask. Pigment may extend to the ring's inner edge.
SKIN_RING_INNER_DISTANCE = 0.1 * PATCH_RADIUS
_SKIN_RING_OUTER_DISTANCE = 0.45 * PATCH_RADIUS
_MIN_SKIN_SAMPLE_COUNT = 16


class LesionPatch:
    """The lesion and the skin around it, in the photograph's aspect ratio, without thin hair.

    Attributes:
        grid: The mapping from mask coordinates to the patch.
        blurred_pixels: The float32 RGB patch, blurred.
        distance: The distance of each pixel from the lesion; 0 inside it.
        is_visible: True for each pixel inside the field of view.
        is_lesion: True for each visible pixel of the lesion.
        skin_samples: The N × 3 blurred colors of the visible skin.
        skin_color: The per-channel median of `skin_samples`.
    """

    def __init__(self, image: np.ndarray, mask_shape: tuple[int, int], outline: Outline) -> None:
        """Sample the patch.

        Args:
            image: A uint8 RGB array of any size that covers the mask's frame.
            mask_shape: The mask's (rows, columns).
            outline: The lesion's outline in mask coordinates.

        Raises:
            UnmeasurableError: Too little lesion or skin is visible.
        """
        self._outline = outline
        self.grid = curves.fit_raster_grid(
            outline.points, PATCH_RADIUS / outline.radius, _MAX_EXTENT, margin=_SKIN_RING_OUTER_DISTANCE
        )
        row_count, column_count = self.grid.shape
        self.is_visible = self.is_in_field(np.arange(column_count), np.arange(row_count)[:, None])
        mask = curves.rasterize_curve(self.grid.to_grid(outline.points), self.grid.shape)
        self.distance = cv2.distanceTransform(~mask, cv2.DIST_L2, 3)
        self.is_lesion = self.is_visible & (mask > 0)
        is_skin = (self.distance > SKIN_RING_INNER_DISTANCE) & (self.distance < _SKIN_RING_OUTER_DISTANCE)
        self._pixels = _sample_patch(image, mask_shape, self.grid)
        self.blurred_pixels = cv2.GaussianBlur(self._pixels.astype(np.float32), _BLUR_KERNEL_SIZE, _BLUR_SIGMA)
        self.skin_samples = self.blurred_pixels.reshape(-1, 3).compress((is_skin & self.is_visible).ravel(), axis=0)
        if len(self.skin_samples) < _MIN_SKIN_SAMPLE_COUNT or not self.is_lesion.any():
            raise UnmeasurableError("too little of the lesion or of the surrounding skin is in view")
        self.skin_color = np.sort(self.skin_samples.T.copy())[:, len(self.skin_samples) // 2]

    def is_in_field(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return True for each point, in patch coordinates, that is inside the field of view."""
        return self._outline.is_in_field(*self.grid.from_grid(x, y))

    def sample_colors(self, points: np.ndarray) -> np.ndarray:
        """Return the uint8 RGB colors, not blurred, at a 2-D array of complex `points` in mask coordinates."""
        return curves.sample_image(self._pixels, self.grid.to_grid(points))


def _sample_patch(image: np.ndarray, mask_shape: tuple[int, int], grid: curves.RasterGrid) -> np.ndarray:
    """Return `image` on `grid` without thin hair. 2× supersampling prevents aliasing."""
    row_count, column_count = grid.shape
    mask_to_image_scale = np.array([image.shape[1] / mask_shape[1], image.shape[0] / mask_shape[0]])
    sample_spacing = mask_to_image_scale / grid.scale / 2
    origin = np.array([grid.origin.real, grid.origin.imag])
    first_sample_position = (origin + 0.5) * mask_to_image_scale - 0.5 - sample_spacing / 2
    supersampled_size = (2 * column_count, 2 * row_count)
    left, top = np.maximum(first_sample_position.astype(int) - _HAIR_PADDING, 0)
    right, bottom = (first_sample_position + sample_spacing * supersampled_size).astype(int) + _HAIR_PADDING + 1
    supersampled_patch = cv2.warpAffine(
        cv2.morphologyEx(image[top:bottom, left:right], cv2.MORPH_CLOSE, _HAIR_KERNEL),
        np.column_stack((np.diag(sample_spacing), first_sample_position - (left, top))),
        supersampled_size,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return cv2.resize(supersampled_patch, (column_count, row_count), interpolation=cv2.INTER_AREA)
