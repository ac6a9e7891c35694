"""What every command shares. Importing it loads neither NumPy nor pandas."""

from bayesstrata.cli.options.roles import (
    COVARIATES,
    ESTIMATE,
    GROUP,
    LABEL,
    PREDICTORS,
    RESPONSE,
    SE,
    VARIANCE,
    WEIGHT,
    Role,
    about_second_file,
    add_input_options,
    comma_list,
    flag,
    folder_columns,
    given_options,
    read_input,
    second_file,
)
from bayesstrata.cli.outputs import add_output_options, emit, json_content, say

FAILED_CHECKS = 3
"""The exit status for draws that failed diagnostics or validation."""

__all__ = [
    "COVARIATES",
    "ESTIMATE",
    "FAILED_CHECKS",
    "GROUP",
    "LABEL",
    "PREDICTORS",
    "RESPONSE",
    "SE",
    "VARIANCE",
    "WEIGHT",
    "Role",
    "about_second_file",
    "add_input_options",
    "add_output_options",
    "comma_list",
    "emit",
    "flag",
    "folder_columns",
    "given_options",
    "json_content",
    "read_input",
    "say",
    "second_file",
]
