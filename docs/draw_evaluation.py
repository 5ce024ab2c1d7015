"""Draws evaluation.png from the example in evaluation.md."""

import re
from pathlib import Path
from typing import Any

page = Path(__file__).with_name("evaluation.md")
names: dict[str, Any] = {}
exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
names["result"].plot().savefig(page.with_suffix(".png"), dpi=80)
