-- Ends a handler early: `ngx.exit`, `ngx.redirect` and `ngx.exec`.
local args = require "gateway.ngx.args"
local arity = require "gateway.arity"
local current = require "gateway.current"
local native = require "gateway.native"
local scheduler = require "gateway.scheduler"

local need, check, raise, PRODUCING = current.need, current.check, current.raise, current.PRODUCING

local EXITING = current.set_of "rewrite access content header_filter timer"
local REDIRECTS = { [301] = true, [302] = true, [303] = true, [307] = true, [308] = true }

local ABORTS = { [-1] = true, [408] = true, [444] = true, [499] = true }

-- Ending the handler would drop them, and with them what they were about to record.
local function refuse_with_subrequests(task)
    if task.capturing and next(task.capturing) then raise "attempt to abort with pending subrequests" end
end

local api = {}

function api.exit(status)
    status = current.number_argument(status, 1, "exit")
    local task = need(EXITING)
    -- A header filter cannot yield, so there the call returns, and takes effect when the handler does.
    if ngx.get_phase() == "header_filter" then
        task.exit = status
        return
    end
    if not ABORTS[status] then refuse_with_subrequests(task) end
    if task.has_output and status >= 300 and not ABORTS[status] then
        if status ~= ngx.status then
            ngx.log(ngx.ERR, "attempt to set status ", status, " via ngx.exit after sending out the response status ",
                ngx.status)
        end
        status = 200
    end
    scheduler.signal(scheduler.EXIT, status)
end

function api.redirect(target, status)
    target = current.string_argument(target, 1, "redirect")
    status = current.number_argument(status or 302, 2, "redirect")
    if not REDIRECTS[status] then
        raise("only ngx.HTTP_MOVED_TEMPORARILY, ngx.HTTP_MOVED_PERMANENTLY, ngx.HTTP_PERMANENT_REDIRECT, "
            .. "ngx.HTTP_SEE_OTHER, and ngx.HTTP_TEMPORARY_REDIRECT are allowed")
    end
    if need(PRODUCING).has_output then raise "attempt to call ngx.redirect after sending out the headers" end
    refuse_with_subrequests(current.task)
    current.check_bytes(target, "redirect uri")
    ngx.header.Location = target
    scheduler.signal(scheduler.EXIT, status)
end

function api.exec(target, more)
    target = current.string_argument(target, 1, "exec")
    if target == "" then raise "The uri argument is empty" end
    local task = need(PRODUCING)
    if task.has_output then raise "attempt to call ngx.exec after sending out response headers" end
    refuse_with_subrequests(task)
    local path, query = args.split_target(target, more ~= nil and args.query(more, 2, "exec"))
    if not args.is_safe_path(path) then raise "unsafe uri" end
    check(native.set_path(path, nil, 1))
    -- A named route keeps the request's path and query.
    if path:sub(1, 1) ~= "@" then check(native.set_variable("args", query, query == "" and 0 or 1)) end
    task.ctx, task.events = nil, nil
    scheduler.signal(scheduler.REDIRECTED)
end

return {
    api = arity(api, {
        { "redirect", 1, 2, "expecting one or two arguments" },
        { "exec", 1, 2, "expecting one or two arguments, but got %d" },
    }),
}
