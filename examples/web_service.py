"""A FastAPI endpoint that answers only once its rows are stored.

    DATABASE=projects/P/instances/I/databases/D uvicorn examples.web_service:app

All requests share one writer, and so share commits. Each transfer is a group: both its entries
are stored, or neither is.
"""

import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

from spanner_sink import Mutation, RowRefusedError, SpannerWriterOptions
from spanner_sink.aio import AsyncSpannerWriter

DDL = """
CREATE TABLE Accounts (Id INT64 NOT NULL) PRIMARY KEY (Id);
CREATE TABLE Entries (
  Id INT64 NOT NULL, Transfer STRING(36) NOT NULL, Cents INT64 NOT NULL
) PRIMARY KEY (Id, Transfer), INTERLEAVE IN PARENT Accounts
"""


class Transfer(BaseModel):
    id: str
    payer: int
    payee: int
    cents: int


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # During an outage requests wait, and each still ends with a definite answer.
    options = SpannerWriterOptions(recovery_timeout=math.inf)
    async with AsyncSpannerWriter(os.environ["DATABASE"], options=options) as app.state.writer:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/transfers", status_code=201)
async def post_transfer(transfer: Transfer, request: Request) -> dict[str, str]:
    debit, credit = (
        Mutation.insert("Entries", {"Id": account, "Transfer": transfer.id, "Cents": cents})
        for account, cents in ((transfer.payer, -transfer.cents), (transfer.payee, transfer.cents))
    )
    try:
        committed_at = await request.app.state.writer.submit(debit, credit)
    except RowRefusedError as error:
        status = 409 if error.failure.status == "ALREADY_EXISTS" else 422
        raise HTTPException(status, error.failure.reason) from None
    return {"committed_at": committed_at.isoformat()}
