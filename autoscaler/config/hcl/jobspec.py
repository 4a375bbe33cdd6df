"""What Nomad adds to HCL in a jobspec: variables, locals, functions and dynamic blocks."""

import contextlib
import graphlib
import re
from collections.abc import Callable, Iterator, Sequence

from attrs import define, field

from autoscaler.config.document import Body, Expression, Item, Unknown, Value
from autoscaler.config.hcl import functions, grammar, operations, types
from autoscaler.config.hcl.evaluate import MAX_STEPS, ExpressionEvaluator, Scope, read_hcl
from autoscaler.config.hcl.expressions import expression_at, names_in
from autoscaler.config.hcl.operations import NoValue
from autoscaler.config.hcl.tree import Node, first_token, nodes, steps_to_read
from autoscaler.config.problems import Place, UnreadableFile
from autoscaler.config.variables import Assignment, JobspecVariables

# Only commands read jobspecs, never the agent, and one dynamic block may make hundreds of groups.
_MAX_STEPS = 20 * MAX_STEPS
_IN_POLICY = "in a policy"
_IN_SCALING = "in a scaling block"
"""Marks in the scope, which no expression can name."""
_LOCAL = re.compile(r'\blocal\s*+(?:\.|\[\s*+")\s*+([\w-]++)')


def read_with_jobs(
    text: str, file: str, variables: JobspecVariables, read_file: Callable[[str], bytes]
) -> Body:
    """A jobspec, or any other file. A scenario may have `job` blocks of its own."""
    tree = grammar.parse(text, file)
    jobs = JobEvaluator(file, _MAX_STEPS + len(text), read_file=read_file, text=text)
    scope = jobs.declare(tree, variables)
    reader = ExpressionEvaluator(file, MAX_STEPS + len(text), lambda node: jobs.items(node, scope))
    return reader.body(tree, {}, Place(file, 1))


@define
class JobEvaluator(ExpressionEvaluator):
    """Evaluates `job` blocks."""

    _read_file: Callable[[str], bytes] = field(kw_only=True)
    _text: str = field(kw_only=True)
    _by_local: dict[str, list[str]] = field(factory=dict, init=False)
    _expressions: dict[int, Expression | None] = field(factory=dict, init=False)
    """By the ID of the node, which a dynamic block may evaluate hundreds of times."""
    _files: dict[str, str] = field(factory=dict, init=False)

    def declare(self, tree: Node, variables: JobspecVariables) -> Scope:
        """`var` and `local`."""
        found: dict[str, Item] = {}
        for name, members, place in self._declarations(tree):
            if name in found:
                raise UnreadableFile(place, f"variable {name[:60]!r} is declared twice")
            given = [each for each in variables.assignments if each.name == name]
            found[name] = Item(name, self._variable(name, members, given, place), place)
        variables.declared.update(found)
        return self._with_locals(tree, {"var": Body(tuple(found.values()), Place(self.file, 1))})

    def _declarations(self, tree: Node) -> Iterator[tuple[str, dict[str, Node], Place]]:
        for block in _blocks(tree, "variables"):
            for name, node in _attributes(block).items():
                yield name, {"default": node}, self._place(node)
        for block in _blocks(tree, "variable"):
            place = self._place(block)
            name = "".join(self._label(each, place) for each in nodes(block)[1:-1])
            yield name, _attributes(block), place

    def _variable(
        self, name: str, members: dict[str, Node], given: Sequence[Assignment], place: Place
    ) -> Value:
        value: Value = Unknown(f"var.{name} is not set; give -var or -var-file", deferred=True)
        try:
            kind = types.parse(members["type"]) if "type" in members else None
            if "default" in members:
                default = self._attempt(members["default"], {}, place)
                kind = kind or types.type_of(default)
                value = types.convert(default, kind)
            for each in given:
                place, value = each.place, each.value
                if each.is_text and kind and kind.kind not in ("string", "number"):
                    value = self._expression(operations.text(value), place)
                value = types.convert(value, kind or types.Type())
        except NoValue as error:
            if error.unknown.deferred:
                return error.unknown
            raise UnreadableFile(place, f"var.{name}: {error.unknown.cause}") from None
        return value

    def _expression(self, text: str, place: Place) -> Value:
        with contextlib.suppress(UnreadableFile):
            value = read_hcl(f"value = {text}", place.source).items[0].value
            if not isinstance(value, Unknown):
                return value
        raise NoValue('its type needs HCL here, such as true, ["a"] or { a = 1 }')

    def _with_locals(self, tree: Node, scope: Scope) -> Scope:
        """They may refer to each other in any order."""
        written: dict[str, Node] = {}
        for name, node in (p for b in _blocks(tree, "locals") for p in _attributes(b).items()):
            if written.setdefault(name, node) is not node:
                raise UnreadableFile(self._place(node), f"local.{name[:60]} is set twice")
        names = set(written)
        self._by_local = {f"local.{name}": names_in(node) for name, node in written.items()}
        needs = {name: self._locals_in(node, names) for name, node in written.items()}
        found: dict[str, Item] = {}
        try:
            for name in graphlib.TopologicalSorter(needs).static_order():
                place = self._place(written[name])
                known = Body(tuple(found[each] for each in needs[name]), place)
                value = self._attempt(written[name], {**scope, "local": known}, place)
                found[name] = Item(name, value, place)
        except graphlib.CycleError as error:
            name = error.args[1][0]
            raise UnreadableFile(self._place(written[name]), f"local.{name} needs itself") from None
        return {**scope, "local": Body(tuple(found.values()), Place(self.file, 1))}

    def _locals_in(self, node: Node, names: set[str]) -> set[str]:
        self._spend(steps_to_read([node]))
        # A heredoc is one token, with its references inside.
        words = (
            " ".join(re.findall(r"[$%]\{[^}]*+", token)) if token.startswith("<<") else token
            for token in node.scan_values(bool)
            if token.type != "STRING_CHARS" or token in names
        )
        return set(_LOCAL.findall(" ".join(words))) & names

    def items(self, node: Node, scope: Scope) -> list[Item]:
        key = first_token(node)
        is_dynamic = key == "dynamic" and node.data == "block" and len(nodes(node)) == 3
        if is_dynamic and _IN_POLICY not in scope:
            return self._expand(node, scope)
        return super().items(node, _within(key, scope))

    def _written(self, node: Node, scope: Scope) -> Expression | None:
        if _IN_SCALING not in scope:
            return None
        if id(node) not in self._expressions:
            self._expressions[id(node)] = expression_at(node, self._text, self._by_local)
        return self._expressions[id(node)]

    def _template(self, text: str, scope: Scope) -> Value:
        # A heredoc is parsed on its own, so the positions within it are not the file's.
        return super()._template(text, {k: v for k, v in scope.items() if k != _IN_SCALING})

    def _expand(self, block: Node, scope: Scope) -> list[Item]:
        place, members = self._place(block), _attributes(block)
        key, contents = self._label(nodes(block)[1], place), _blocks(nodes(block)[-1], "content")
        if "for_each" not in members or len(contents) != 1:
            raise UnreadableFile(place, "a dynamic block needs for_each and one content block")
        iterator = str(first_token(members["iterator"])) if "iterator" in members else key
        found, content = [], nodes(contents[0])[-1]
        try:
            each_of = operations.known(self._attempt(members["for_each"], scope, place))
            for index, element in operations.pairs(each_of):
                self._spend(1 + steps_to_read([content]))
                turn = Body((Item("key", index, place), Item("value", element, place)), place)
                inner = {**scope, iterator: turn}
                labels = (
                    self._attempt(members["labels"], inner, place) if "labels" in members else ()
                )
                names = types.convert(labels, types.Type("list", [types.Type("string")]))
                if not isinstance(names, tuple):
                    raise NoValue("labels must be a list of strings")
                body = self.body(content, _within(key, inner), place)
                found.append(Item(key, body, place, tuple(map(operations.text, names))))
        except NoValue as error:
            return [Item(key, error.unknown, place, ())]
        return found

    def _reference(self, node: Node, scope: Scope) -> Value:
        """Nomad leaves what it does not know, such as ${node.class}, for its clients."""
        root, *rest = map(str, node.scan_values(bool))
        if root not in scope:
            return "${" + root + "".join(rest) + "}"
        declared = scope[root]
        is_named = root in ("var", "local") and rest[:1] == ["."]
        if is_named and isinstance(declared, Body) and not declared.get(rest[1]):
            raise NoValue(f"{root}.{rest[1][:60]} is not declared")
        return super()._reference(node, scope)

    def _call(self, parts: Sequence[Node], scope: Scope) -> Value:
        name, place = str(first_token(parts[0])), self._place(parts[0])
        given = parts[-1] if parts[-1].data == "arguments" else None
        written = nodes(given) if given else []
        if name in ("try", "can") and written:
            return self._try(name, written, scope)
        arguments = [self._value(each, scope) for each in written]
        if given and "..." in given.children:
            arguments += (operations.known(each) for _, each in operations.pairs(arguments.pop()))
        if name == "file" and len(arguments) == 1:
            return self._charge(self._file(operations.text(arguments[0])))
        return self._charge(functions.call(name, arguments, place))

    def _try(self, name: str, written: Sequence[Node], scope: Scope) -> Value:
        """What only Nomad can evaluate may well succeed there, so it is no reason to go on."""
        for each in written:
            try:
                value = self._value(each, scope)
                operations.to_json(value)  # An object fails with any of its members.
            except NoValue as error:
                if error.unknown.deferred or (name == "try" and each is written[-1]):
                    raise
            else:
                return value if name == "try" else True
        return False

    def _file(self, name: str) -> str:
        """From the working directory, as in Nomad. It may exist only where the job is run."""
        if name not in self._files:
            try:
                self._files[name] = self._read_file(name).decode()
            except (UnreadableFile, ValueError):
                raise NoValue(f"file() cannot read {name[:200]!r} as text", deferred=True) from None
        return self._files[name]

    def _are_equal(self, left: Value, right: Value) -> bool:
        return operations.are_equal(left, right, typed=True)


def _within(key: str, scope: Scope) -> Scope:
    """Nomad stores a scaling policy as it is written, and expands no dynamic block in it."""
    mark = {"policy": _IN_POLICY, "scaling": _IN_SCALING}.get(key)
    return {**scope, mark: True} if mark else scope


def _blocks(body: Node, key: str) -> list[Node]:
    return [each for each in nodes(body) if each.data == "block" and first_token(each) == key]


def _attributes(block: Node) -> dict[str, Node]:
    found = (each for each in nodes(nodes(block)[-1]) if each.data == "attribute")
    return {str(first_token(each)): nodes(each)[-1] for each in found}
