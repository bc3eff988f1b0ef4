"""The XML of Maven and Gradle."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element


class _Builder(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE, which no tool writes there")


def parse_xml(content: str | bytes) -> Element:
    """Without namespaces, which these files have or lack at will. Raises ValueError."""
    try:
        root = ElementTree.fromstring(content, ElementTree.XMLParser(target=_Builder()))
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"its XML is broken: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name: text for name, text in element.items() if "}" not in name}
    return root


def text_in(element: Element, path: str = ".") -> str:
    return (element.findtext(path) or "").strip()
