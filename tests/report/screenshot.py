"""Regenerate the README's screenshot of the demo report: `make screenshot`."""

import sys
import tempfile
from pathlib import Path

from streamsns.connectors import cli

from .browser import launch_chromium

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        report = Path(directory, "report.html")
        if status := cli.main(["demo", "--report", str(report)]):
            sys.exit(status)
        page = browser.new_page(viewport={"width": 1240, "height": 900})
        page.goto(report.as_uri())
        # Remove the elements that the bottom edge would crop.
        cropped_selector = (
            ".incident:nth-of-type(n+5), .incident li:has(.event):nth-child(n+2), #incidents ~ *, footer"
        )
        page.locator(cropped_selector).evaluate_all("parts => parts.forEach(part => part.remove())")
        main = page.locator("main").bounding_box()
        page.set_viewport_size({"width": 1240, "height": round(main["y"] + main["height"] + 24)})
        page.screenshot(path=sys.argv[1])
