"""Choosing one GPU model for each role of a gang: preferred, or required by `sameGPUModel`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

from msgspec import structs

from berth.placement.fit.domains import Closeness
from berth.placement.fit.models import held_to
from berth.placement.fit.pod import Favour, Seater, SeatFinder
from berth.placement.gangs.gang import Gang, Place
from berth.placement.model import Pod, Seat
from berth.placement.quotas.tree import tree_of
from berth.placement.quotas.usage import Usage
from berth.placement.rejections import Change, Rejection
from berth.placement.state.node_table import Mask

# Places a gang as it is given, or leaves the cluster as it was.
Placer = Callable[[Gang, Seater], list[Pod] | Rejection]
Choice = Mapping[Place, str]

_CHOICES_IF_REQUIRED = 64
_CHOICES_IF_PREFERRED = 8


class ModelSearch:
    """The gang is first placed as it comes. Models are tried in turn only where that leaves a wish open."""

    def __init__(
        self, finder: SeatFinder, gang: Gang, within: Mask | None, evicting: Seater | None, place: Placer
    ) -> None:
        self._finder = finder
        self._cluster = finder.cluster
        self._models = finder.models
        self._gang = gang
        self._within = within
        self._evicting = evicting
        self._seater = evicting or finder.best_seat
        self._place = place
        self._pods = {pod.uid: pod for pod in gang.pods}
        self._roles: defaultdict[Place, list[Pod]] = defaultdict(list)
        for pod in gang.pods:
            if pod.shape.takes_cards and pod.group in gang.groups:
                self._roles[pod.group, pod.role].append(pod)
        self._required = [place for place in self._roles if gang.groups[place[0]].same_model]
        self._fixed = {place: used[0] for place in self._roles if (used := self._models.in_use(place))}

    def run(self) -> list[Pod] | Rejection:
        if self._gang.to_follow and (choice := self._for_all_slices()):
            seated = self._place_on(choice, self._seater if self._required else self._seat_as_liked)
            if not isinstance(seated, Rejection):
                return seated
        seated = self._as_required() if self._required else self._place(self._gang, self._seater)
        # With evictions the preference only breaks ties, in the placer, since it must add no victim.
        if isinstance(seated, Rejection) or self._evicting or not self._mixed():
            return seated
        return self._as_preferred(seated)

    def _for_all_slices(self) -> Choice:
        """For each role, its own model or else the tightest, if that holds its later slices too."""
        choice = {}
        for place in self._roles:
            later = sum(count for pod, count in self._gang.to_follow if (pod.group, pod.role) == place)
            room = self._room(place)
            if enough := [model for model in room if room[model] >= self._least(place) + later]:
                choice[place] = min(enough, key=room.__getitem__)
        return choice

    def _as_required(self) -> list[Pod] | Rejection:
        # The finder keeps a role to the model of its first seat, so a lone member needs no choice made.
        free = [each for each in self._required if each not in self._fixed and len(self._roles[each]) > 1]
        before, refusals = len(self._cluster.pods), []
        best: tuple[list[int], Choice] | None = None
        for choice in self._choices_as_required(free):
            with self._cluster.transaction() as trial:
                seated = self._place_on(choice, self._seater)
                if isinstance(seated, Rejection):
                    refusals.append(seated)
                    continue
                victims = before + len(seated) - len(self._cluster.pods)
                borrowed, *others = self._drawbacks(seated)
                cost = [borrowed, victims, *others]
                if not free or not any(cost):
                    trial.commit()
                    return seated
                if best is None or cost < best[0]:
                    best = cost, choice
        return self._place_on(best[1], self._seater) if best else self._rejection(refusals)

    def _choices_as_required(self, free: Sequence[Place]) -> Iterator[Choice]:
        yield {}
        if free:
            options = [self._options(place) for place in free]
            for models in islice(product(*options), _CHOICES_IF_REQUIRED):
                yield dict(zip(free, models, strict=True))

    def _as_preferred(self, first: list[Pod]) -> list[Pod]:
        """Other seats if they mix fewer roles and are no worse otherwise; else these."""
        mixed, drawbacks = self._mixed(), self._drawbacks(first)
        used = {place: self._models.in_use(place) for place in self._roles}
        with self._cluster.transaction() as trial:
            for pod in first:
                self._cluster.drop(pod.uid)
            options = {
                place: sorted(models, key=lambda model: model not in used[place])
                for place in self._roles
                if (models := self._options(place))
            }
            hopeful = not mixed.isdisjoint(options)
            for chosen in islice(product(*options.values()), _CHOICES_IF_PREFERRED * hopeful):
                with self._cluster.transaction() as attempt:
                    seated = self._place_on(dict(zip(options, chosen, strict=True)), self._seat_as_liked)
                    if isinstance(seated, Rejection) or len(self._mixed()) >= len(mixed):
                        continue
                    if all(new <= old for new, old in zip(self._drawbacks(seated), drawbacks, strict=True)):
                        attempt.commit()
                        trial.commit()
                        return seated
        return first

    def _seat_as_liked(self, pod: Pod, within: Mask | None, favour: Favour | None) -> Seat | Rejection:
        """The pod's own preferences come before its role's model."""
        return self._finder.best_seat(pod, self._finder.best_liked(self._pods[pod.uid], within), favour)

    def _place_on(self, choice: Choice, seater: Seater) -> list[Pod] | Rejection:
        if not choice:
            return self._place(self._gang, seater)
        pods = [
            held_to(pod, choice[place])
            if pod.shape.takes_cards and (place := (pod.group, pod.role)) in choice
            else pod
            for pod in self._gang.pods
        ]
        seated = self._place(replace(self._gang, pods=pods), seater)
        if isinstance(seated, Rejection):
            return seated
        seated = [structs.replace(pod, shape=self._pods[pod.uid].shape) for pod in seated]
        for pod in seated:
            self._cluster.put(pod)
        return seated

    def _mixed(self) -> set[Place]:
        return {place for place in self._roles if len(self._models.in_use(place)) > 1}

    def _drawbacks(self, seated: Sequence[Pod]) -> list[int]:
        """What is borrowed by model, members on shunned nodes or off their seats, and extra domains."""
        gang = self._gang
        return [
            self._borrowed(),
            sum(pod.node in gang.shunned.get(pod.uid, ()) for pod in seated),
            sum(pod.node != gang.seats.get(pod.uid, pod.node) for pod in seated),
            *(
                extra
                for group in gang.groups.values()
                if group.preferred_domains
                for extra in Closeness(self._finder, group, gang.beside).extra_domains()
            ),
        ]

    def _borrowed(self) -> int:
        tree = tree_of(self._cluster.catalog)
        leaf = tree.leaf(self._gang.pods[0].namespace).name
        promised = tree.promised.intersection(tree.models)
        return sum(max(0, self._cluster.ledger(Usage).surplus(leaf, model)) for model in promised)

    def _options(self, place: Place) -> list[str]:
        """The models that may hold the role, the tightest first. Evictions may free any."""
        room, least = self._room(place), 0 if self._evicting else self._least(place)
        return sorted((model for model in room if room[model] >= least), key=room.__getitem__)

    def _room(self, place: Place) -> dict[str, int]:
        """By model that the role may take: at most how many of its pods fit now."""
        pods = self._roles[place]
        examples, counts = {pod.shape: pod for pod in pods}, Counter(pod.shape for pod in pods)

        def copies(pod: Pod) -> int:
            room = self._finder.room(pod)
            return int(room.sum() if self._within is None else room[self._within].sum())

        def on(model: str) -> int:
            each = {shape: copies(held_to(pod, model)) for shape, pod in examples.items()}
            return sum(each.values() if len(each) == 1 else (min(n, counts[at]) for at, n in each.items()))

        models = [self._fixed[place]] if place in self._fixed else self._models.present()
        return {model: on(model) for model in models}

    def _least(self, place: Place) -> int:
        """How many of the role's pods with GPUs the gang can't do without."""
        group, pods = place[0], len(self._roles[place])
        needed = sum(count for (each, _), count in self._gang.needs.items() if each == group)
        members = [pod for pod in self._gang.pods if pod.group == group]
        in_role = sum(pod.role == place[1] for pod in members)
        return pods - min(len(members) - needed, in_role - self._gang.needs[place])

    def _rejection(self, refusals: Sequence[Rejection]) -> Rejection:
        """With the figures of the role that is furthest from having a model."""
        rooms = {place: self._room(place) for place in self._required}
        place = min(rooms, key=lambda place: max(rooms[place].values()) - self._least(place))
        room, least, why = rooms[place], self._least(place), refusals[-1]
        roomiest = sorted(room, key=lambda model: -room[model])
        if room[roomiest[0]] < least and (room[roomiest[0]] or place in self._fixed):
            with self._cluster.transaction():
                nearest = self._place_on({place: roomiest[0]}, self._finder.best_seat)
            why = nearest if isinstance(nearest, Rejection) and why.nodes is not None else why
            figures = ", ".join(f"{room[model]} on {model or 'GPUs of no model'}" for model in roomiest)
            role = f"role {place[1]}" if place[1] else "it"
            lead = (
                "has members there, and room for"
                if place in self._fixed
                else f"needs {least}, and has room for"
            )
            why = replace(why, detail=f"{role} {lead} {figures}") if why.nodes is not None else why
        # A model that was passed over for want of room may yet get some.
        short = any(n < self._least(each) for each, on in rooms.items() for n in on.values())
        return replace(
            why,
            wakes=why.wakes.union({Change.ROOM}, *(each.wakes for each in refusals)),
            retry_at=min((each.retry_at for each in refusals if each.retry_at is not None), default=None),
            evictions_may_help=short or any(each.evictions_may_help for each in refusals),
        )
