"""The container of `egress run` and the API: set up by its policy, and lasting if it is named."""

import threading
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec

from egress.backends.docker.files import ImageContent
from egress.backends.docker.images import labels
from egress.backends.docker.images.catalog import Images
from egress.backends.docker.limits import VolumeSizes, noted_growth
from egress.backends.docker.workload import WorkloadContainer
from egress.in_container.usage import tree_size
from egress.policy.units import format_size
from egress.registries.machines import ImageFiles
from egress.sandbox.accounts import Account
from egress.sandbox.image_contents import FileEntry
from egress.sandbox.resources import RunPlan

if TYPE_CHECKING:
    from egress.backends.docker.kept_files import KeptFiles

LEAST_ROOM, MOST_ROOM = 2 * 10**6, 100 * 10**6
"""A start may always write a tenth of its disk limit, within these bounds, so as to clean up."""
SILENT_SECONDS = 5
"""A stop that takes longer says why."""


class SingleContainer(WorkloadContainer):
    def __init__(self, plan: RunPlan) -> None:
        super().__init__(plan)
        self._kept: KeptFiles | None = None

    def start(self) -> None:
        super().start()
        if self._kept:
            self._kept.note_start()

    def remove(self) -> None:
        if not (named := self.plan.named):
            return super().remove()
        words = f"keeping the files of {named.name}"
        telling = threading.Timer(SILENT_SECONDS, self.plan.notify, [words])
        telling.daemon = True
        telling.start()
        try:
            return super().remove()
        finally:
            telling.cancel()

    def _find_image(self, images: Images) -> ImageContent:
        plan, found = self.plan, None
        steps = plan.policy.sandbox.setup
        if plan.named:
            from egress.backends.docker.kept_files import KeptFiles

            self._kept = KeptFiles(self.engine, plan.named)
            if found := self._kept.image(plan.notify):
                self._resumed, self._default_image = True, False
                if new := labels.steps_not_run(found["Config"], steps):
                    from egress.backends.docker.setup_image import run_setup

                    run_setup(self.engine, plan, new, found, self._kept.next_tag)
                    found = self._kept.image(plan.notify)
        if not found and steps:
            from egress.backends.docker.setup_image import build_setup_image

            made = build_setup_image(plan.policy, steps, uplink=plan.uplink, notify=plan.notify)
            found = images.fetch(made.name)
        self._found = found or images.fetch(plan.policy.sandbox.image or images.workload())
        image = self._content_of(self._found)
        runs = dict.fromkeys([*labels.setup_runs(image.config), *plan.setup_runs])
        self.plan = replace(plan, setup_runs=tuple(runs))
        return image

    def _choose_account(self, image: ImageContent) -> Account:
        account = (self._kept and self._kept.account) or super()._choose_account(image)
        if self._kept:
            self._kept.begin(self._found, account)
        return account

    def _rewritten_files(self, content: ImageFiles) -> dict[str, FileEntry]:
        rewrite = super()._rewritten_files
        return self._kept.rewritten_files(content, rewrite) if self._kept else rewrite(content)

    def _mounts_of_workload(self) -> list[dict[str, Any]]:
        mounts = super()._mounts_of_workload()
        if self._kept:
            return mounts + self._kept.volume_mounts(mount["Target"] for mount in mounts)
        return mounts

    def _size_before(self, folder: str) -> int:
        if self.plan.named and folder == str(self.workspace):
            from egress.sandbox.named_copy import first_size

            return first_size(self.plan.named)
        return super()._size_before(folder)

    def _note_limits(self) -> None:
        """What earlier starts wrote counts too."""
        super()._note_limits()
        if not (kept := self._kept):
            return
        watched = msgspec.structs.replace(
            self.watched, earlier=kept.layers_size, growth_note=str(kept.growth_note)
        )
        room = min(max(watched.disk // 10, LEAST_ROOM), MOST_ROOM)
        used = watched.earlier + noted_growth(watched)
        if self._resumed and used + room > watched.disk:
            # The note is of the last look, and the user may have cleaned up since.
            volumes = VolumeSizes(self.engine, watched.usage_labels, watched.own_image)
            used = watched.earlier + sum(volumes.of(kept.volumes).values())
            if copy := self.workspace:  # It has all that its volume has, if it has one.
                used += max(tree_size(str(copy)) - self._size_before(str(copy)), 0)
        if self._resumed and used + room > watched.disk:
            watched = msgspec.structs.replace(watched, spare=used + room - watched.disk)
            self.plan.notify(
                f"the sandbox holds {format_size(used)}, and its disk limit is "
                f"{format_size(watched.disk)}. This start may write {format_size(room)}: "
                "delete files and stop it, or start it with a higher --disk."
            )
        self.watched = watched

    def _labels(self, image: ImageContent) -> dict[str, str]:
        own = super()._labels(image)
        if not self._kept:
            return own
        own |= labels.made_from(image.config, image.id)
        return own | self._kept.labels(self.watched.disk, full=self.watched.spare > 0)
