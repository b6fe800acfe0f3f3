"""Prints a description of the interface without the additions that a release's baseline allows.

Those are enumerators, and fields past the end of a struct that starts with its size. Whatever then
differs from the baseline is a break. abidiff's own suppressions would hide other changes to a type.

usage: without_additions.py BASELINE DESCRIPTION
"""

import sys
from xml.etree import ElementTree
from xml.etree.ElementTree import Element


def drop_new_fields(struct: Element, released: Element) -> None:
    if released[0][0].get("name") != "size":
        return
    end = released.attrib["size-in-bits"]
    added = [field for field in struct if int(field.attrib["layout-offset-in-bits"]) >= int(end)]
    for field in added:
        struct.remove(field)
        struct.set("size-in-bits", end)


def drop_new_enumerators(enum: Element, released: Element) -> None:
    names = {enumerator.get("name") for enumerator in released}
    for enumerator in enum.findall("enumerator"):
        if enumerator.get("name") not in names:
            enum.remove(enumerator)


def main() -> None:
    baseline, current = (ElementTree.parse(path).getroot() for path in sys.argv[1:])
    for tag, drop in ("class-decl", drop_new_fields), ("enum-decl", drop_new_enumerators):
        released = {node.attrib["name"]: node for node in baseline.iter(tag) if len(node)}
        for node in current.iter(tag):
            if node.attrib["name"] in released:
                drop(node, released[node.attrib["name"]])
    print(ElementTree.tostring(current, encoding="unicode"))


if __name__ == "__main__":
    main()
