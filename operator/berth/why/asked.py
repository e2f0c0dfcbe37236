"""The whole explanation for a user with rights in one namespace, from `berth answer`."""

from pydantic import ValidationError

from berth.api.kinds.inquiry import InquirySpec
from berth.api.text import sentence
from berth.cluster.client import Api
from berth.cluster.inquiries import Unanswered, ask
from berth.why.report import Explanation
from berth.why.subject import Subject


async def ask_why(api: Api, subject: Subject) -> Explanation:
    """Raises Unanswered."""
    try:
        spec = InquirySpec(topic="Why", kind=subject.kind, name=subject.name)
    except ValidationError:
        raise Unanswered(f"{subject.name!r:.60} is not the name of an object") from None
    answer = await ask(api, subject.namespace, spec, Explanation)
    answer.report.notes += map(sentence, answer.caveats)
    return answer.report
