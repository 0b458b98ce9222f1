"""Drawn receipts whose values are known. Each fits one tile, in type that a small model can read.

python -m tests.support.receipts OUT.png [SEED] saves one.
"""

import random
import sys

from PIL import Image, ImageDraw, ImageFont

SIDE = 512
SHOPS = ("Maple Bakery", "Harbour Books", "Corner Cafe", "Green Grocer", "River Market", "Sun Deli")
ITEMS = ("Bread", "Coffee", "Apples", "Milk", "Tea", "Cheese", "Soap", "Rice")
SCHEMA = {
    "type": "object",
    "properties": {
        "shop": {"type": "string", "description": "The shop's name, at the top", "maxLength": 40},
        "total": {"type": "number", "description": "The total"},
    },
    "required": ["shop", "total"],
    "additionalProperties": False,
}


def receipt(seed: int) -> tuple[Image.Image, dict]:
    """A picture, and the right answer to `SCHEMA` for it."""
    rng = random.Random(seed)
    shop = rng.choice(SHOPS)
    cents = {item: rng.randrange(120, 1500, 5) for item in rng.sample(ITEMS, 2)}
    total = sum(cents.values())

    picture = Image.new("L", (SIDE, SIDE), "white")
    draw = ImageDraw.Draw(picture)

    def line(y: int, name: str, amount: int, size: int) -> None:
        font = ImageFont.load_default(size)
        draw.text((50, y), name, fill="black", font=font, anchor="lm")
        draw.text((SIDE - 50, y), f"{amount / 100:.2f}", fill="black", font=font, anchor="rm")

    draw.text((SIDE // 2, 80), shop, fill="black", font=ImageFont.load_default(56), anchor="mm")
    for index, (item, price) in enumerate(cents.items()):
        line(200 + 60 * index, item, price, 36)
    draw.line((50, 330, SIDE - 50, 330), fill="black", width=3)
    line(400, "TOTAL", total, 52)
    return picture.convert("RGB"), {"shop": shop, "total": total / 100}


if __name__ == "__main__":
    drawn, values = receipt(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    drawn.quantize(16).save(sys.argv[1], optimize=True)
    print(values)
