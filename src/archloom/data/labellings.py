"""The ways in which the same files could be labelled: by their folders, by their names, or by a table's column."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from archloom.data.annotations import Annotation
from archloom.data.columns import Labels, agree
from archloom.data.file_names import are_believable, classes_in_names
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

    @property
    def classes(self) -> set[str]:
        return set(self.labels) - {""}

    @property
    def is_sure(self) -> bool:
        """Whether a table calls these its labels."""
        return any(labels.is_sure for _, labels in self.columns)

    def agrees_with(self, other: "Labelling") -> bool:
        known = dict(zip(other.paths, other.labels, strict=True))
        return agree(self.labels, [known.get(path, "") for path in self.paths])

    def describe(self) -> str:
        return f"{self.origin} ({names(self.classes, 3)}; --labels {self.setting})"


def by_folders(tree: Tree, folders: Folders, setting: str = FOLDERS) -> Labelling:
    named = folders.names_at(int(setting == SUBFOLDERS))
    paths = [path for folder in named for path in tree.paths_in(folder)]
    labels = [label for folder, label in named.items() for _ in tree.images[folder]]
    return Labelling(setting, f"the names of the {setting}", paths, labels)


def by_names(tree: Tree, folders: Folders, is_asked_for: bool) -> Labelling | None:
    placed = {folder: tree.paths_in(folder) for folder, part in folders.parts.items() if part}
    found = classes_in_names((path for paths in placed.values() for path in paths), by_number=is_asked_for)
    training = [path for folder, paths in placed.items() if folders.parts[folder] == "train" for path in paths]
    if not (is_asked_for or are_believable({path: found[path] for path in training if path in found}, len(training))):
        return None
    return Labelling(NAMES, "the file names", list(found), list(found.values()))


def by_columns(tables: Sequence[Annotation], read: Callable[[Annotation], Sequence[Labels]]) -> list[Labelling]:
    """Tables count as one, such as one for each part, unless they label an image differently."""
    alike = defaultdict(list)
    for table in tables:
        for labels in read(table):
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
