"""The mutations of GitHub and GitLab that can write to a branch."""

CREATE = "createPullRequest"
"""It changes no branch, but `pull_requests` allows it more narrowly than a rule can."""
WRITE_TO_A_BRANCH = (
    *("createCommitOnBranch", "createRef", "updateRef", "updateRefs", "deleteRef"),
    *("createLinkedBranch", "mergeBranch", "updatePullRequestBranch", "revertPullRequest"),
    *("mergePullRequest", "enablePullRequestAutoMerge", "enqueuePullRequest"),
    *("commitCreate", "createBranch", "branchDelete", "tagCreate", "tagDelete"),
    *("mergeRequestAccept", "projectSyncFork"),
    # GitLab obeys `/merge` and `/rebase` in the text that these take.
    *("mergeRequestCreate", "mergeRequestUpdate", "createNote", "updateNote"),
    *("createDiffNote", "createImageDiffNote"),
)
