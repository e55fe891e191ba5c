"""Write a made-up record shop's files, as a spreadsheet would save them: `python pipelines/tutorial_data.py FOLDER`."""

import random
import sys
from datetime import datetime, timedelta
from pathlib import Path

GENRES = ["Jazz", "Folk", "Punk", "Soul", "Opera", "Disco"]
MOODS = ["Midnight", "Sunday", "Winter", "Electric", "Quiet", "Golden", "Lost", "Early"]
FORMS = ["Sessions", "Standards", "Live", "Stories", "Classics"]


def write(folder: Path) -> None:
    draw, start = random.Random(0), datetime(2024, 1, 13, 9)
    records = [(f"{mood} {genre} {form}", genre) for mood in MOODS for form in FORMS for genre in GENRES]
    products = [f"{n:03d};{title};{genre};{draw.randrange(5, 30)},99" for n, (title, genre) in enumerate(records)]
    orders = []
    for line in range(4000):
        customer = draw.randrange(300)
        genre = customer % 6 if draw.random() < 0.9 else draw.randrange(6)
        who, quantity = "" if line % 25 == 0 else f"{customer}.0", -1 if line % 50 == 1 else draw.randint(1, 3)
        orders.append(
            f"{who};{6 * draw.randrange(40) + genre:03d};{quantity};{start + timedelta(hours=line):%d.%m.%Y %H:%M}"
        )
    files = {
        "orders.csv": ["Orders, 2024;;;", "", "Customer;SKU;Quantity;Date", *orders],
        "products.csv": ["SKU;Title;Genre;Price", *products],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", "utf-8-sig", newline="\r\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
