"""Parsers for the report's outputs."""

import json
from html.parser import HTMLParser


class ParsedPage(HTMLParser):
    """The tag names, link targets and visible text of an HTML page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += "" if self.lasttag == "style" else data


def get_page_text(analysis):
    return ParsedPage(analysis.to_html()).text


def round_trip_summary(analysis):
    """Return ``summary()`` after a round trip through strict JSON, which has no NaN."""
    return json.loads(json.dumps(analysis.summary(), allow_nan=False))


def collect_all_text(analysis):
    """Concatenate the sentences, the page's text and the summary."""
    return "\n".join([str(analysis), get_page_text(analysis), str(round_trip_summary(analysis))])
