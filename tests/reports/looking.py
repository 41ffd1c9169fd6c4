"""Reads a page as it is laid out."""

HOSTILE = "</script></template><img src=x onerror=alert(1)>\"'{{7*7}}<!--"


def frame(page, name):
    return page.locator(f'.frame[aria-label="{name}"]').first


def width(page, name):
    return frame(page, name).bounding_box()["width"] / frame(page, "all").bounding_box()["width"]


def read_rows(page, selector):
    return [" ".join(row.split()) for row in page.locator(selector).all_inner_texts()]
