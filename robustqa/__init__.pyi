from .errors import UserError as UserError
from .records import Answer as Answer
from .records import Example as Example
from .records import Prompt as Prompt
from .records import ReadOptions as ReadOptions
from .records import Windowing as Windowing
