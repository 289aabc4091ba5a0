// A plugin that keeps clang-tidy's checks out of system headers. clang-tidy never reports what it
// finds there, but spends most of its time looking.
#include <clang/AST/ASTConsumer.h>
#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/Frontend/FrontendAction.h>
#include <clang/Frontend/FrontendPluginRegistry.h>

#include <memory>
#include <string>
#include <vector>

namespace {

using Scope = std::vector<clang::Decl*>;

// bugprone-forward-declaration-namespace compares the project's classes with these.
void add_plain_classes(clang::Decl* declaration, Scope& scope) {
  if (llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration)) {
    for (clang::Decl* inner : llvm::cast<clang::DeclContext>(declaration)->decls()) {
      add_plain_classes(inner, scope);
    }
  } else if (declaration->getKind() == clang::Decl::CXXRecord &&
             declaration->getLexicalDeclContext()->isFileContext()) {
    scope.push_back(declaration);
  }
}

class ScopeSetter final : public clang::ASTConsumer {
 public:
  void HandleTranslationUnit(clang::ASTContext& context) override {
    const clang::SourceManager& sources = context.getSourceManager();
    Scope scope;
    for (clang::Decl* declaration : context.getTranslationUnitDecl()->decls()) {
      // What a system macro such as TEST declares belongs to the file that uses the macro.
      const clang::SourceLocation place = sources.getExpansionLoc(declaration->getLocation());
      if (place.isValid() && sources.isInSystemHeader(place)) {
        add_plain_classes(declaration, scope);
      } else {
        scope.push_back(declaration);
      }
    }
    context.setTraversalScope(scope);
  }
};

class ScopeAction final : public clang::PluginASTAction {
 public:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& /*compiler*/,
                                                        llvm::StringRef /*file*/) override {
    return std::make_unique<ScopeSetter>();
  }
  bool ParseArgs(const clang::CompilerInstance& /*compiler*/,
                 const std::vector<std::string>& /*arguments*/) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

const clang::FrontendPluginRegistry::Add<ScopeAction> registration("keel-scope", "");

}  // namespace
