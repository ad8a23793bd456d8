"""The ways in which the same files could be labelled: by their folders, by their names, or by a table's column."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from archloom.data.annotations import Annotation
from archloom.data.columns import Columns, Labels, agree
from archloom.data.file_names import believable_classes, classes_in_names
from archloom.data.folders import Folders
from archloom.data.layout import FOLDERS, NAMES, SUBFOLDERS
from archloom.data.tree import Tree
from archloom.errors import names


@dataclass(frozen=True)
class Labelling:
    setting: str  # the value of --labels that picks it
    origin: str
    paths: list[str]
    labels: list[str]  # one for each path; empty where a table has none
    columns: list[tuple[Annotation, Labels]] = field(default_factory=list)
    folders: Folders | None = None  # if they are what the labels come from

    @property
    def classes(self) -> set[str]:
        return set(self.labels) - {""}

    @property
    def is_sure(self) -> bool:
        """Whether a table calls these its labels."""
        return any(labels.is_sure for _, labels in self.columns)

    @property
    def is_all_different(self) -> bool:
        """Whether most images have a label of their own, as with checksums and captions."""
        return 2 * len(self.classes) > len(self.paths)

    def extended_by(self, other: Labelling) -> Labelling:
        """This labelling plus the images that only `other` labels, such as a flat test folder. The two must agree."""
        own, rows = dict(zip(self.paths, self.labels, strict=True)), list(zip(other.paths, other.labels, strict=True))
        called = {name: name for name in self.classes} | {
            label: own[path] for path, label in rows if path in own and label
        }
        more = {path: called[label] for path, label in rows if path not in own and label in called}
        if not more:
            return self
        origin = f"{self.origin} and {other.origin}"
        return replace(self, origin=origin, paths=[*self.paths, *more], labels=[*self.labels, *more.values()])

    def agrees_with(self, other: Labelling) -> bool:
        known = dict(zip(other.paths, other.labels, strict=True))
        return agree(self.labels, [known.get(path, "") for path in self.paths])

    def describe(self) -> str:
        return f"{self.origin} ({names(self.classes, 3)}; --labels {self.setting})"


def by_folders(tree: Tree, folders: Folders, setting: str = FOLDERS) -> Labelling:
    named = folders.names_at(int(setting == SUBFOLDERS))
    paths = [path for folder in named for path in tree.paths_in(folder)]
    labels = [label for folder, label in named.items() for _ in tree.images[folder]]
    return Labelling(setting, f"the names of the {setting}", paths, labels, folders=folders)


def by_names(tree: Tree, folders: Folders, is_asked_for: bool) -> Labelling:
    """The labelling by file names, empty if they hold no classes. Unless asked for, they must be believable."""
    placed = {folder: tree.paths_in(folder) for folder, part in folders.parts.items() if part}
    found = classes_in_names((path for paths in placed.values() for path in paths), by_number=is_asked_for)
    training = [path for folder, paths in placed.items() if folders.parts[folder] == "train" for path in paths]
    if not is_asked_for:
        classes = believable_classes([found.get(path, "") for path in training])
        found = {path: label for path, label in found.items() if label in classes}
    return Labelling(NAMES, "the file names", list(found), list(found.values()))


def by_columns(
    tables: Sequence[Annotation], read: Callable[[Columns], list[Labels]] = Columns.possible_labels
) -> list[Labelling]:
    """The labellings that `read` finds in the tables. Tables are joined, unless they label an image differently."""
    alike = defaultdict(list)
    for table in tables:
        for labels in read(table.columns):
            alike[labels.is_sure or labels.column].append((table, labels))
    found = []
    for columns in alike.values() if True not in alike else [alike[True]]:
        singly, earlier = [_joined([each], named_by_table=True) for each in columns], dict[str, str]()
        for each in singly:
            rows = {path: label for path, label in zip(each.paths, each.labels, strict=True) if label}
            if any(earlier.setdefault(path, label) != label for path, label in rows.items()):
                found += singly
                break
        else:
            found.append(_joined(columns, named_by_table=False))
    return found


def _joined(columns: list[tuple[Annotation, Labels]], named_by_table: bool) -> Labelling:
    table, first = columns[0]
    what = "the one-hot columns of" if "," in first.column else f"the column {first.column} of"
    tables = [table.name for table, _ in columns]
    where = ", ".join(tables[:3]) + f" and {len(tables) - 3} more" * (len(tables) > 3)
    return Labelling(
        f"{table.name}:{first.column}" if named_by_table else first.column,
        f"{what} {where}",
        [path for table, _ in columns for path in table.paths],
        [label for _, labels in columns for label in labels.values],
        columns,
    )
