"""Reading logs: the report, its page, suggested budgets, and the simulation behind `replay`.

A report is made in steps:

    reader     lines of logs        -> records, each once
    entries    a record             -> its amounts, and its `CallKind`: what `facts` finds to be true of it
    loading    entries              -> `Calls`, rows that can be counted, summed and split (`calls`)
    estimates  those rows           -> what each call would have cost if it had been cut, or had not
    answers    some calls           -> figures as plain data, with the `verdict`, `saving`, `findings` and `timeline`
    outline    those figures        -> sentences and tables, which the terminal prints
    views      all calls            -> an outline for each filter, which `html` puts into the page
"""
