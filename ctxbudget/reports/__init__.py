"""Reading logs: the report, its page, suggested budgets, and the simulation behind `replay`.

A report is made in steps:

    reader     lines of logs        -> records, each once
    entries    a record             -> its amounts, and its `Kind`: what `facts` finds to be true of it
    loading    entries              -> `Calls`, rows that can be counted, summed and split (`calls`)
    answers    some calls           -> figures as plain data, with the `verdict`, `findings` and `timeline`
    outline    those figures        -> sentences and tables, which the terminal prints
    views      all calls            -> an outline for each filter, which `html` puts into the page
"""
