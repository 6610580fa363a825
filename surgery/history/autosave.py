"""Save a Store's decisions after every change, so that they outlive the kernel."""

from __future__ import annotations

import warnings
from typing import Any

from surgery.errors import SurgeryError
from surgery.history.saved_reviews import SavedReview, SavedReviews, contents_of, review_id
from surgery.history.store import Store


class Autosave:
    """Follows one Store until `close`, and lists the other saved reviews of its model."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._files = SavedReviews(store.original)
        self._files.merge_equal()
        self._current: str | None = None  # the id of the store's own review
        self.problem: str | None = None  # why the last save failed
        self.offers_restore = not store.can_undo and bool(self.earlier())
        self._save()
        self.close = store.observe(self._save)

    def prepare(self) -> None:
        """Index the model now, which the first save would otherwise have to wait for."""
        from surgery.history.recipe.places import Index

        Index.of(self._store.original)

    def earlier(self) -> list[SavedReview]:
        """The saved reviews that differ from the current one, newest first."""
        return [review for review in self._files.others() if review.id != self._current]

    def find(self, name: str) -> SavedReview:
        found = next((review for review in self._files.others() if review.id == name), None)
        if found is None:
            raise SurgeryError("Another workbench has changed or discarded that review. Open Saved reviews again.")
        return found

    def discard(self, name: str) -> None:
        """Delete an earlier review for good."""
        try:
            self._files.discard(self.find(name).id)
        except OSError as error:
            raise SurgeryError(f"Cannot delete {error.filename}: {error.strerror}. Check its permissions.") from None

    def _recipe(self) -> dict[str, Any]:
        from surgery.history.recipe.replay import record  # here, so that the first drawing does not wait for it

        return record(self._store.snapshot())

    def _save(self) -> None:
        with self._store.lock:  # so that a slower thread cannot write an older state last
            try:
                if self._store.can_undo and contents_of(recipe := self._recipe()):
                    self._current = review_id(recipe)
                    self._files.write(recipe)
                elif self._current is not None:
                    self._current = None
                    self._files.own_file.unlink(missing_ok=True)
                self.problem = None
            except OSError as error:
                is_first, folder = self.problem is None, self._files.folder.parent
                self.problem = f"Decisions cannot be saved in {folder}: {error.strerror}. Set SURGERY_STATE_DIR."
                if is_first:
                    warnings.warn(self.problem, stacklevel=2)
