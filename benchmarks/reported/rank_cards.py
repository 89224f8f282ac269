"""Render the leaderboard cards that the chat bot posts."""
import io
import random
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

THEME = dict(
    page=(30, 33, 36),
    panel=(47, 49, 54),
    track=(72, 75, 81),
    text=(235, 235, 235),
    accents=[(250, 166, 26), (88, 101, 242), (87, 242, 135)],
)
WIDTH, HEIGHT = 320, 84
MARGIN = 6
BAR_HEIGHT = 7
XP_PER_LEVEL = 500
NAMES = ["ada", "brook", "cyrus", "dee", "emeka"]


@dataclass
class Member:
    name: str
    xp: int

    @property
    def level(self):
        return self.xp // XP_PER_LEVEL

    @property
    def progress(self):
        return self.xp % XP_PER_LEVEL / XP_PER_LEVEL


def avatar(rng, colour):
    tile = Image.new("RGB", (5, 5), THEME["page"])
    for y in range(5):
        for x in range(3):
            if rng.random() < 0.55:
                tile.putpixel((x, y), colour)
                tile.putpixel((4 - x, y), colour)
    return tile.resize((50, 50), Image.Resampling.NEAREST)


def bar(pen, left, top, width, colour):
    box = (left, top, left + width, top + BAR_HEIGHT)
    pen.rounded_rectangle(box, radius=BAR_HEIGHT // 2, fill=colour)


def card(member, place, rng):
    accent = THEME["accents"][min(place, len(THEME["accents"])) - 1]
    image = Image.new("RGB", (WIDTH, HEIGHT), THEME["page"])
    pen = ImageDraw.Draw(image)
    font = ImageFont.load_default()
    pen.rounded_rectangle((MARGIN, MARGIN, WIDTH - MARGIN, HEIGHT - MARGIN), 10, THEME["panel"])
    image.paste(avatar(rng, accent), (16, 17))
    pen.text((80, 18), f"#{place} {member.name}", font=font, fill=THEME["text"])
    pen.text((80, 34), f"level {member.level}", font=font, fill=accent)
    bar(pen, 80, 56, 220, THEME["track"])
    bar(pen, 80, 56, max(16, int(220 * member.progress)), accent)
    return image


def png_size(image):
    buffer = io.BytesIO()
    image.save(buffer, format="PNG")
    return buffer.tell()


def leaderboard(seed=99):
    rng = random.Random(seed)
    members = [Member(name, rng.randrange(200, 6000)) for name in NAMES]
    members.sort(key=lambda m: -m.xp)
    sheet = Image.new("RGB", (WIDTH, HEIGHT * len(members)))
    for place, member in enumerate(members, start=1):
        sheet.paste(card(member, place, rng), (0, HEIGHT * (place - 1)))
        print(place, member.name, member.xp, f"{member.progress:.0%}")
    return sheet


print("leaderboard.png would take", png_size(leaderboard()), "bytes")
