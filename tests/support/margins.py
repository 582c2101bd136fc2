"""Images inside margins. Each function returns the new image, and the (left, top) of the original in it."""

import cv2


def add_border(image, color, left=80, top=50, right=60, bottom=70):
    return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=color), (left, top)


def embed_in_screenshot(image, background=(243, 243, 243)):
    """Surround `image` with a title bar, a sidebar with text, and a caption."""
    height, width = image.shape[:2]
    screenshot, (left, top) = add_border(image, background, width * 2 // 3, height // 3, width // 2, height // 2)
    screenshot[: height // 10] = (40, 60, 90)
    screenshot[height // 10 :, : width // 3] = (220, 222, 230)
    for text_y in range(20, len(screenshot), 22):
        cv2.putText(screenshot, "Record 123", (5, text_y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (20, 20, 20))
    cv2.putText(
        screenshot, "Figure 1: a lesion", (left, top + height + 18), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (90, 90, 90)
    )
    return screenshot, (left, top)


MARGINS = {
    "white": lambda image: add_border(image, (255, 255, 255)),
    "black": lambda image: add_border(image, (0, 0, 0)),
    "blue": lambda image: add_border(image, (20, 60, 200)),
    "letterbox": lambda image: add_border(image, (0, 0, 0), left=0, right=0),
    "thin": lambda image: add_border(image, (255, 255, 255), 2, 2, 2, 2),
    "nested": lambda image: (add_border(add_border(image, (0, 0, 0))[0], (255, 255, 255))[0], (160, 100)),
    "screenshot": embed_in_screenshot,
    "dark screenshot": lambda image: embed_in_screenshot(image, background=(30, 30, 30)),
}
