"""The operations in a request, each with its root fields. graphql-core is the parser."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from graphql import (
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLSyntaxError,
    InlineFragmentNode,
    OperationDefinitionNode,
    SelectionSetNode,
    parse,
)
from msgspec import Struct

from egress.calls.graphql.transport import documents_in
from egress.policy.body import MAX_NAME, Sent, unreadable

MAX_DOCUMENT_CHARACTERS = 4 * 2**20
MAX_TOKENS = 50_000
MAX_OPERATIONS = 200
"""Each of these three is for all the documents of one request."""

# The specification ends a comment at CR or LF. Some servers do so only at LF, others at these too.
_MAY_END_A_LINE = re.compile("\r(?!$)|[\0\v\f\x85\u2028\u2029]")

Fragments = Mapping[str, FragmentDefinitionNode]


class Operation(Struct, frozen=True, kw_only=True):
    kind: str
    """query, mutation or subscription."""
    roots: tuple[FieldNode, ...]
    node: OperationDefinitionNode
    fragments: Fragments
    variables: Mapping[str, Any]


def operations_in(sent: Sent) -> list[Operation]:
    """All of them, whichever `operationName` picks: not every server obeys it. Raises Refused."""
    documents = documents_in(sent)
    if sum(len(each.text) for each in documents) > MAX_DOCUMENT_CHARACTERS:
        raise unreadable(f"its GraphQL is longer than {MAX_DOCUMENT_CHARACTERS // 2**20} MiB")
    operations: list[Operation] = []
    tokens_left = fields_left = MAX_TOKENS
    for document in documents:
        tree = _parsed(document.text, tokens_left)
        tokens_left -= tree.token_count
        nodes, fragments = _definitions(tree)
        if len(operations) + len(nodes) > MAX_OPERATIONS:
            raise unreadable(f"it has more than {MAX_OPERATIONS} operations")
        for node in nodes:
            roots = tuple(fields_of(node.selection_set, fragments))
            # Many operations can share one large fragment.
            if (fields_left := fields_left - len(roots)) < 0:
                raise unreadable(f"its operations have more than {MAX_TOKENS:,} root fields")
            kind, variables = node.operation.value, document.variables
            operations.append(
                Operation(
                    kind=kind, roots=roots, node=node, fragments=fragments, variables=variables
                )
            )
    return operations


def fields_of(selections: SelectionSetNode, fragments: Fragments) -> Iterator[FieldNode]:
    """The fields at one level, through fragments, whatever `@skip` and `@include` say."""
    to_do, spread = list(reversed(selections.selections)), set()
    while to_do:
        match to_do.pop():
            case FieldNode() as field:
                if len(field.name.value) > MAX_NAME:
                    raise unreadable(f"a field's name is longer than {MAX_NAME} characters")
                yield field
            case InlineFragmentNode(selection_set=inner):
                to_do += reversed(inner.selections)
            case FragmentSpreadNode(name=name) if name.value not in spread:
                if name.value not in fragments:
                    raise unreadable("its GraphQL uses a fragment that it does not define")
                spread.add(name.value)
                to_do += reversed(fragments[name.value].selection_set.selections)


def _parsed(text: str, most_tokens: int) -> DocumentNode:
    if _MAY_END_A_LINE.search(text):
        for line in text.split("\n"):
            if _MAY_END_A_LINE.search(line.partition("#")[2]):
                raise unreadable("a comment in its GraphQL could end in two places")
    try:
        return parse(text, no_location=True, max_tokens=max(most_tokens, 1))
    except GraphQLSyntaxError as error:
        # The parser's own words quote the document, perhaps a part of a secret.
        if "tokens. Parsing aborted" in error.message:
            raise unreadable(f"its GraphQL has more than {MAX_TOKENS:,} tokens") from None
        if "too deeply" in error.message:
            raise unreadable("its GraphQL is nested too deeply") from None
        at = error.locations[0] if error.locations else None
        where = f" at line {at.line}, column {at.column}" if at else ""
        raise unreadable(f"its GraphQL has a syntax error{where}") from None


def _definitions(tree: DocumentNode) -> tuple[list[OperationDefinitionNode], Fragments]:
    operations, fragments = [], dict[str, FragmentDefinitionNode]()
    for definition in tree.definitions:
        if isinstance(definition, OperationDefinitionNode):
            operations.append(definition)
        elif not isinstance(definition, FragmentDefinitionNode):
            raise unreadable("its GraphQL defines a schema")
        elif fragments.setdefault(definition.name.value, definition) != definition:
            raise unreadable("its GraphQL defines one fragment in two ways")
    if not operations:
        raise unreadable("its GraphQL has no operation")
    return operations, fragments
