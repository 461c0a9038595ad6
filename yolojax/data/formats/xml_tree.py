"""XML label files, parsed by lxml, whose elements know their lines."""

from lxml import etree

from yolojax.data.formats.files import BadFileError, read_bytes

Element = etree._Element


def parse_xml(path: str, root_tag: str, max_bytes: int) -> Element:
    """Returns the root of the file at `path`, which must be `root_tag`. A file of whitespace has an empty root."""
    content = read_bytes(path, max_bytes)
    if not content:
        raise BadFileError(path, "has zero bytes, as after a failed save or copy. Delete it if there are no objects")
    if not content.removeprefix(b"\xef\xbb\xbf").strip():
        return etree.Element(root_tag)
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(content.lstrip() if content.lstrip().startswith(b"<?xml") else content, parser)
    except etree.XMLSyntaxError as error:
        hint = "" if content.isascii() else ". If it is in another encoding, such as GBK, save it as UTF-8"
        raise BadFileError(path, f"is not readable XML ({error.msg}){hint}", error.lineno) from None
    if (doctype := root.getroottree().docinfo.internalDTD) is not None and doctype.entities():
        raise BadFileError(path, "declares an XML entity, which no label file does")
    if root.nsmap.get(None):  # A default namespace would be part of every tag.
        for element in root.iter(etree.Element):
            element.tag = etree.QName(element).localname
    if root.tag != root_tag:
        raise BadFileError(path, f"starts with <{root.tag}>, where <{root_tag}> belongs", root.sourceline)
    return root


def find_text(element: Element, path: str) -> str | None:
    """Returns the stripped text of the first element at `path` below `element`, or None if there is none."""
    text = element.findtext(path)
    return text and text.strip()
