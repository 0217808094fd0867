"""Small data sets, and a reader of the finished page."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd


def spectra(rows=45, columns=30):
    """Collinear spectra of three overlapping peaks, and the height of the first."""
    rng, axis = np.random.default_rng(0), np.linspace(0, 1, columns)
    heights = rng.normal(size=(rows, 3))
    values = heights @ np.exp(-np.square((axis - np.c_[[0.3, 0.5, 0.7]]) / 0.15))
    values += 0.02 * rng.normal(size=values.shape)
    X = pd.DataFrame(values, columns=[f"{1000 + 2 * j} nm" for j in range(columns)])
    return X, heights[:, 0] + 0.05 * rng.normal(size=rows)


class Page(HTMLParser):
    """The tags, the text and table rows under each heading, and the labels in the figures."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.sections, self.rows, self.labels = [], {}, {}, []
        self._heading = self._open = None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._open = tag
        if tag == "tr":
            self.rows[self._heading].append([])
        if tag == "img":
            picture = ElementTree.fromstring(base64.b64decode(dict(attrs)["src"].split(",")[1]))
            self.tags += [element.tag.split("}")[-1] for element in picture.iter()]
            self.labels += ["".join(text.itertext()) for text in picture.iterfind(".//{*}text")]

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        if self._open == "h2":
            self._heading, self.sections[data], self.rows[data] = data, "", []
        elif self._heading:
            self.sections[self._heading] += data
            if self._open in ("th", "td"):
                self.rows[self._heading][-1].append(data.replace("\N{MINUS SIGN}", "-"))
