"""Numbers, sizes and shapes as screens give them."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_figure(figure: float | None, digits: int = 4) -> str:
    return "" if figure is None else f"{figure:z.{digits}g}"


def format_index(index: Iterable[object]) -> str:
    return f"[{', '.join(map(str, index))}]"


def format_type(dtype: str, shape: Iterable[int] | None) -> str:
    """As in `float32[8, 128]`."""
    return dtype if shape is None else dtype + format_index(shape)


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024 or unit == "GiB":
            break
        size /= 1024
    return f"{size:.4g} {unit}"
